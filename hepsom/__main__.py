from hepsom.cli.app import main

main()
