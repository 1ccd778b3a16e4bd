# The bundled calibration is fitted with the selection loosened to the samples' skim, for more events.
dilepton:
  selection:
    electron: {pt: 22, eta: 2.5, isolation: 20, gap: null}
    muon: {pt: 22, eta: 2.5, isolation: 20}
    jet: {pt: 26, eta: 2.5}
    met: 0
