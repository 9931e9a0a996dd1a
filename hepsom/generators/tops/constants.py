"""Standard Model inputs, in GeV. Masses and couplings are MadGraph's defaults."""

import math

TOP_MASS = 173.0
W_MASS = 80.419
FERMI_CONSTANT = 1.16639e-5
WEAK_COUPLING_SQUARED = 4 * math.sqrt(2) * FERMI_CONSTANT * W_MASS**2
ALPHA_S_AT_Z = 0.130  # that of NNPDF2.3 LO
FB_GEV_SQUARED = 0.3893794e12

# |V| of the CKM matrix by (up-type, down-type) PDG ids. Small as it is, W -> cb looks like the signal.
CKM = {(2, 1): 0.97435, (2, 3): 0.22500, (2, 5): 0.00369, (4, 1): 0.22486, (4, 3): 0.97349, (4, 5): 0.04182}

GLUON, BOTTOM_QUARK, TOP, W_PLUS = 21, 5, 6, 24
