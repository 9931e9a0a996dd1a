"""Leading-order tW and ttbar events, with the decays' spin correlations, sampled in numpy.

Pythia has no gb -> tW. Its ttbar is replaced too, because only a sampler that works on arrays can afford
to drop the 98% of events that cannot pass the lepton and MET cuts.

Events are drawn with a hadronic top and a leptonic W- or antitop. Half are then CP-conjugated.
"""
