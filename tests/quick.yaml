# Every kind of network, trained just long enough to learn something.
training: {folds: 2, processes: 1}
unfolding: {draws: 6, weight_samples: 3}
studies: {toys: 100, events: 3000}
statistics: {luminosities: [300]}
plots: {observables: [m_higgs, pt_higgs, optimal_even]}
networks:
  mlp: {epochs: 3}
  gcn: {epochs: 2}
  optimal: {epochs: 4, members: 1}
  unfolded: {epochs: 6, blocks: 2, batch: 64, draws: 5}
  p1_mlp: {epochs: 1}
  p1_mlp_literal: {epochs: 1}
  p1_gcn: {epochs: 1}
