// The default dilepton selection and eight histograms, with no neutrino reconstruction and no tables.
#pragma once
#include <ROOT/RDataFrame.hxx>
#include <ROOT/RVec.hxx>
#include <ROOT/StringUtils.hxx>

#include <cstdio>
#include <ctime>
#include <iostream>

using namespace ROOT::VecOps;
using Floats = const RVec<float>&;
using Bytes = const RVec<unsigned char>&;
using Integers = const RVec<int>&;

struct Lepton {
  float pt, eta, phi;
  int charge;
  // The index among the event's electrons, or -1 for a muon.
  int electron_index;
};
using Leptons = const RVec<Lepton>&;

inline bool is_separated(Leptons leptons, float eta, float phi) {
  for (auto& lepton : leptons)
    if (DeltaR(lepton.eta, eta, lepton.phi, phi) <= 0.4f) return false;
  return true;
}

// Require two leptons of opposite charge and no hadronic tau. This defines the column `leptons`.
inline ROOT::RDF::RNode select_leptons(ROOT::RDF::RNode events) {
  auto build_leptons = [](Floats e_pt, Floats e_eta, Floats e_phi, Integers e_charge, Bytes e_id, Floats e_iso,
                          Floats m_pt, Floats m_eta, Floats m_phi, Integers m_charge, const RVec<bool>& m_id,
                          Floats m_iso) {
    RVec<Lepton> leptons;
    for (size_t i = 0; i < e_pt.size(); i++) {
      float eta = std::abs(e_eta[i]);
      if (e_id[i] >= 4 && e_pt[i] > 25 && eta < 2.4f && !(eta > 1.44f && eta < 1.57f) && e_pt[i] * e_iso[i] < 10)
        leptons.push_back({e_pt[i], e_eta[i], e_phi[i], e_charge[i], int(i)});
    }
    for (size_t i = 0; i < m_pt.size(); i++)
      if (m_id[i] && m_pt[i] > 25 && std::abs(m_eta[i]) < 2.4f && m_pt[i] * m_iso[i] < 10)
        leptons.push_back({m_pt[i], m_eta[i], m_phi[i], m_charge[i], -1});
    return leptons;
  };
  auto has_no_tau = [](Leptons leptons, Floats pt, Floats eta, Floats phi, Bytes id) {
    for (size_t i = 0; i < pt.size(); i++)
      if (pt[i] > 30 && std::abs(eta[i]) < 2.5f && id[i] >= 5 && is_separated(leptons, eta[i], phi[i])) return false;
    return true;
  };
  return events
      .Define("leptons", build_leptons,
              {"Electron_pt", "Electron_eta", "Electron_phi", "Electron_charge", "Electron_cutBased",
               "Electron_pfRelIso03_all", "Muon_pt", "Muon_eta", "Muon_phi", "Muon_charge", "Muon_tightId",
               "Muon_pfRelIso03_all"})
      .Filter([](Leptons leptons) { return leptons.size() == 2 && leptons[0].charge != leptons[1].charge; }, {"leptons"})
      .Filter(has_no_tau, {"leptons", "Tau_pt", "Tau_eta", "Tau_phi", "Tau_idDeepTau2018v2p5VSjet"});
}

// Book the histograms of `selected`. `prefix` is that of the columns with the jets' pT and mass, and with the MET.
template <typename Weight>
std::vector<ROOT::RDF::RResultPtr<TH1D>> book_histograms(ROOT::RDF::RNode selected, const std::string& prefix,
                                                         const std::string& weight) {
  std::vector<ROOT::RDF::RResultPtr<TH1D>> histograms;
  for (std::string name : std::initializer_list<std::string>{prefix + "Jet_pt", prefix + "Jet_mass", "Jet_eta", "Jet_phi",
                                                             "Jet_btagDeepFlavB", "Electron_mass"})
    histograms.push_back(selected.Histo1D<RVec<float>, Weight>({name.c_str(), "", 20, 0, 400}, name, weight));
  for (std::string name : {prefix + "MET_pt", prefix + "MET_phi"})
    histograms.push_back(selected.Histo1D<float, Weight>({name.c_str(), "", 20, 0, 400}, name, weight));
  return histograms;
}

// Run `analyse` on the files of each line of the standard input. Print its counts and its CPU time as a line of JSON.
template <typename Analysis>
void serve_requests(Analysis analyse) {
  for (std::string line; std::getline(std::cin, line);) {
    std::clock_t start = std::clock();
    std::string fields = analyse(ROOT::Split(line, "\t"));
    std::printf("{%s, \"seconds\": %.4f}\n", fields.c_str(), double(std::clock() - start) / CLOCKS_PER_SEC);
    std::fflush(stdout);
  }
}

// Return the JSON field with the event numbers `numbers`.
inline std::string format_event_numbers(const std::vector<ULong64_t>& numbers) {
  std::string text;
  for (auto number : numbers) text += (text.empty() ? "" : ",") + std::to_string(number);
  return "\"events\": [" + text + "]";
}
