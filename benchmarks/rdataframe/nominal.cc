// The nominal dilepton selection. Each line of the standard input lists the files of one run, separated by tabs.
#include "selection.h"

static std::string analyse(const std::vector<std::string>& paths) {
  auto count_b_jets = [](Leptons leptons, Floats pt, Floats eta, Floats phi, Bytes id, Floats score) {
    int count = 0;
    for (size_t i = 0; i < pt.size(); i++)
      count += pt[i] > 30 && std::abs(eta[i]) < 2.4f && (id[i] & 2) && score[i] > 0.5f &&
               is_separated(leptons, eta[i], phi[i]);
    return count;
  };
  ROOT::RDataFrame events("Events", paths);
  auto selected =
      select_leptons(events)
          .Define("b_jet_count", count_b_jets, {"leptons", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_jetId", "Jet_btagDeepFlavB"})
          .Filter([](int count, float met) { return count >= 4 && met > 30; }, {"b_jet_count", "MET_pt"});
  auto histograms = book_histograms<float>(selected, "", "genWeight");
  auto event_numbers = selected.Take<ULong64_t>("event");
  return format_event_numbers(*event_numbers);
}

int main() { serve_requests(analyse); }
