"""Event generators, one module for each tool."""
