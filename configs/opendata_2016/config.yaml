# The settings of `tthcp --opendata`, which adds the paths of the files that it downloads. Yours are laid over these.
eras:
  2016postVFP:
    # Periods G and H, from record 1059. The era's preset also covers the end of period F, which is not public.
    luminosity: 16.393
    runs: [[278820, 284044]]
    trigger_periods: {278769: 7.653, 281613: 8.740}
    # The portal does not publish the Rochester corrections.
    muon_momentum: null

dilepton:
  # The signal region is blind, so these show the collision data.
  regions:
    two_b:
      b_jets: [2, 2]
      axes: [{observable: n_other_jets, edges: [1.5, 2.5, 3.5, 9.5]}]
    three_b:
      b_jets: [3, 3]
      axes: [{observable: ht_b, edges: [0, 250, 350, 500, 1000]}]
  fit:
    # An inclusive tt̄ sample does not predict the rate with extra b jets.
    free_backgrounds: [tt_b]
