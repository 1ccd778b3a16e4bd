// The dilepton selection with 2018's corrections, 26 shifts and 42 weight variations.
// usage: systematics CORRECTIONS_DIRECTORY   Each line of the standard input lists the files of one run.
// Each lookup runs once for all the variations that share it, and weights are computed only for selected events.
// The b-tag factors are not normalised, which would take a further event loop. The PDF members are combined for each
// event, which is less work than tthcp's histogram of each member.
#include <ROOT/RDFHelpers.hxx>
#include <correction.h>

#include "selection.h"

using correction::Correction;
using Doubles = const RVec<double>&;

constexpr float kBTagThreshold = 0.2783f;
constexpr double kTriggerEfficiency = 0.85;
const std::vector<std::string> kJesSources = {"Absolute", "Absolute_2018", "BBEC1",       "BBEC1_2018",
                                              "EC2",      "EC2_2018",      "FlavorQCD",   "HF",
                                              "HF_2018",  "RelativeBal",   "RelativeSample_2018"};
const std::vector<std::string> kBTagSources = {"hf",       "lf",       "hfstats1", "hfstats2",
                                               "lfstats1", "lfstats2", "cferr1",   "cferr2"};
const std::vector<std::string> kEventFactors = {"pileup",  "prefiring", "electron_reco", "electron_id",
                                                "muon_id", "muon_iso",  "trigger"};
const std::vector<std::string> kTheorySources = {"muR", "muF", "isr", "fsr", "pdf", "alphas"};

struct Tables {
  correction::CompoundCorrection::Ref jet_scale;
  Correction::Ref resolution, resolution_factor, smearing, veto_map, b_tag, pileup, electron, muon_id, muon_iso, trigger;
  std::vector<Correction::Ref> uncertainties;

  explicit Tables(const std::string& directory) {
    auto load = [&](const std::string& name) { return correction::CorrectionSet::from_file(directory + "/" + name + ".json.gz"); };
    auto jets = load("2018_UL/jet_jerc");
    auto muons = load("2018_UL/muon_Z");
    jet_scale = jets->compound().at("Summer19UL18_V5_MC_L1L2L3Res_AK4PFchs");
    resolution = jets->at("Summer19UL18_JRV2_MC_PtResolution_AK4PFchs");
    resolution_factor = jets->at("Summer19UL18_JRV2_MC_ScaleFactor_AK4PFchs");
    for (auto& source : kJesSources) uncertainties.push_back(jets->at("Summer19UL18_V5_MC_Regrouped_" + source + "_AK4PFchs"));
    smearing = load("jer_smear")->at("JERSmear");
    veto_map = load("2018_UL/jetvetomaps")->at("Summer19UL18_V1");
    b_tag = load("2018_UL/btagging")->at("deepJet_shape");
    pileup = load("2018_UL/puWeights")->at("Collisions18_UltraLegacy_goldenJSON");
    electron = load("2018_UL/electron")->at("UL-Electron-ID-SF");
    muon_id = muons->at("NUM_TightID_DEN_TrackerMuons");
    muon_iso = muons->at("NUM_TightRelIso_DEN_TightIDandIPCut");
    trigger = muons->at("NUM_IsoMu24_DEN_CutBasedIdTight_and_PFIsoTight");
  }
};

// What is computed once for a jet, and used under every shift.
struct Jet {
  double stored_pt, corrected_pt, met_pt, cos_phi, sin_phi, eta, score;
  // The factors on the stored pT: the nominal, and with the resolution varied up and down.
  double factors[3];
  int flavour;
  bool is_hadronic, is_candidate;
};
using Jets = const RVec<Jet>&;

// The jets' factors and the MET under one shift.
struct Shifted {
  RVec<double> factors;
  double met_x, met_y;
  std::string b_tag_key;
};

static double clamp_inside(double value, double low, double high) {
  return std::clamp(value, std::nextafter(low, high), std::nextafter(high, low));
}

static std::vector<std::string> list_tags(const std::vector<std::string>& sources, const std::string& prefix = "") {
  std::vector<std::string> tags;
  for (auto& source : sources) tags.insert(tags.end(), {prefix + source + "Up", prefix + source + "Down"});
  return tags;
}

static Shifted rescale_jets(Jets jets, RVec<double> factors, float met_pt, float met_phi, std::string b_tag_key) {
  Shifted shifted{std::move(factors), met_pt * std::cos(double(met_phi)), met_pt * std::sin(double(met_phi)), b_tag_key};
  for (size_t i = 0; i < jets.size(); i++) {
    if (!jets[i].is_hadronic || jets[i].met_pt * shifted.factors[i] <= 15) continue;
    shifted.met_x -= jets[i].met_pt * (shifted.factors[i] - 1) * jets[i].cos_phi;
    shifted.met_y -= jets[i].met_pt * (shifted.factors[i] - 1) * jets[i].sin_phi;
  }
  return shifted;
}

static RVec<double> get_factors(Jets jets, int index) {
  return Map(jets, [index](const Jet& jet) { return jet.factors[index]; });
}

static bool is_selected(const Jet& jet, double factor) { return jet.is_candidate && jet.stored_pt * factor > 30; }

// Define the column `jets`, and the column `shifted` with its 26 variations.
static ROOT::RDF::RNode correct_jets(ROOT::RDF::RNode events, const Tables& tables) {
  auto build_jets = [&tables](Leptons leptons, Floats pt, Floats eta, Floats phi, Bytes id, Floats score, Bytes flavour,
                              Floats raw_factor, Floats area, Floats muon_factor, Floats charged_em, Floats neutral_em,
                              const RVec<short>& match, Floats gen_pt, Floats gen_eta, Floats gen_phi, float rho,
                              ULong64_t event) {
    RVec<Jet> jets(pt.size());
    for (size_t i = 0; i < pt.size(); i++) {
      Jet& jet = jets[i];
      jet.stored_pt = pt[i];
      jet.eta = eta[i];
      jet.score = score[i];
      jet.flavour = flavour[i];
      jet.cos_phi = std::cos(double(phi[i]));
      jet.sin_phi = std::sin(double(phi[i]));
      jet.met_pt = jet.stored_pt * (1.f - muon_factor[i]);
      double raw_fraction = 1.0 - raw_factor[i];
      double scale = raw_fraction * tables.jet_scale->evaluate({double(area[i]), jet.eta, jet.stored_pt * raw_fraction, double(rho)});
      jet.corrected_pt = jet.stored_pt * scale;
      double resolution = tables.resolution->evaluate({clamp_inside(jet.eta, -4.7, 4.7), jet.corrected_pt, double(rho)});
      double matched_pt = -1;
      if (size_t j = match[i]; j < gen_pt.size() && DeltaR(eta[i], gen_eta[j], phi[i], gen_phi[j]) < 0.2f &&
                               std::abs(jet.corrected_pt - gen_pt[j]) < 3 * resolution * jet.corrected_pt)
        matched_pt = gen_pt[j];
      int index = 0;
      for (const char* key : {"nom", "up", "down"}) {
        double factor = tables.resolution_factor->evaluate({jet.eta, key});
        double smearing = tables.smearing->evaluate(
            {jet.corrected_pt, jet.eta, matched_pt, double(rho), int(event % (1u << 31)), resolution, factor});
        jet.factors[index++] = scale * std::max(smearing, 0.01);
      }
      bool is_isolated = is_separated(leptons, eta[i], phi[i]);
      jet.is_hadronic = is_isolated && charged_em[i] + neutral_em[i] < 0.9f;
      jet.is_candidate = is_isolated && (id[i] & 2) && std::abs(eta[i]) < 2.4f;
      if (jet.is_candidate && jet.is_hadronic)
        jet.is_candidate = !tables.veto_map->evaluate({"jetvetomap", jet.eta, clamp_inside(phi[i], -3.1415, 3.1415)});
    }
    return jets;
  };
  auto build_nominal = [](Jets jets, float met_pt, float met_phi) {
    return rescale_jets(jets, get_factors(jets, 0), met_pt, met_phi, "central");
  };
  auto build_shifts = [&tables](Jets jets, const Shifted& nominal, float met_pt, float met_phi, float dx, float dy) {
    RVec<Shifted> shifts;
    for (int index : {1, 2}) shifts.push_back(rescale_jets(jets, get_factors(jets, index), met_pt, met_phi, "central"));
    for (int sign : {1, -1}) shifts.push_back({nominal.factors, nominal.met_x + sign * dx, nominal.met_y + sign * dy, "central"});
    for (size_t source = 0; source < kJesSources.size(); source++) {
      auto change = nominal.factors * Map(jets, [&](const Jet& jet) {
        return tables.uncertainties[source]->evaluate({jet.eta, jet.corrected_pt});
      });
      shifts.push_back(rescale_jets(jets, nominal.factors + change, met_pt, met_phi, "up_jes" + kJesSources[source]));
      shifts.push_back(rescale_jets(jets, nominal.factors - change, met_pt, met_phi, "down_jes" + kJesSources[source]));
    }
    return shifts;
  };
  auto tags = list_tags({"jer_2018", "unclustered_2018"});
  for (auto& tag : list_tags(kJesSources, "jes_")) tags.push_back(tag);
  return events
      .Define("jets", build_jets,
              {"leptons", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_jetId", "Jet_btagDeepFlavB", "Jet_hadronFlavour",
               "Jet_rawFactor", "Jet_area", "Jet_muonSubtrFactor", "Jet_chEmEF", "Jet_neEmEF", "Jet_genJetIdx",
               "GenJet_pt", "GenJet_eta", "GenJet_phi", "Rho_fixedGridRhoFastjetAll", "event"})
      .Define("shifted", build_nominal, {"jets", "MET_pt", "MET_phi"})
      .Vary("shifted", build_shifts,
            {"jets", "shifted", "MET_pt", "MET_phi", "MET_MetUnclustEnUpDeltaX", "MET_MetUnclustEnUpDeltaY"}, tags, "shift");
}

static double compute_b_tag_factor(const Tables& tables, Jets jets, Doubles factors, const std::string& key) {
  double product = 1;
  bool is_charm_key = key.find("cferr") != std::string::npos;
  for (size_t i = 0; i < jets.size(); i++) {
    const Jet& jet = jets[i];
    if (!is_selected(jet, factors[i])) continue;
    product *= tables.b_tag->evaluate({is_charm_key == (jet.flavour == 4) ? key : "central", jet.flavour,
                                       std::abs(jet.eta), jet.stored_pt * factors[i], jet.score});
  }
  return product;
}

// Define the column `weight` with its 42 variations.
static ROOT::RDF::RNode define_weights(ROOT::RDF::RNode events, const Tables& tables) {
  // The nominal, up and down values of each of `kEventFactors`.
  auto compute_factors = [&tables](Leptons leptons, Floats eta_offset, float pileup, float nominal, float up, float down) {
    RVec<double> factors(3 * kEventFactors.size(), 1.0);
    for (int index = 0; index < 3; index++) {
      factors[index] = tables.pileup->evaluate({double(pileup), std::array{"nominal", "up", "down"}[index]});
      factors[3 + index] = std::array{nominal, up, down}[index];
      const char* electron_key = std::array{"sf", "sfup", "sfdown"}[index];
      const char* muon_key = std::array{"nominal", "systup", "systdown"}[index];
      double data_inefficiency = 1, mc_inefficiency = 1;
      for (auto& lepton : leptons) {
        double pt = lepton.pt, eta = lepton.eta, trigger_factor = 1;
        bool is_electron = lepton.electron_index >= 0;
        bool is_on_plateau = pt >= (is_electron ? 35 : 26);
        if (is_electron) {
          eta += eta_offset[lepton.electron_index];
          factors[6 + index] *= tables.electron->evaluate({"2018", electron_key, "RecoAbove20", eta, pt});
          factors[9 + index] *= tables.electron->evaluate({"2018", electron_key, "Tight", eta, pt});
        } else {
          factors[12 + index] *= tables.muon_id->evaluate({eta, pt, muon_key});
          factors[15 + index] *= tables.muon_iso->evaluate({eta, pt, muon_key});
          if (is_on_plateau) trigger_factor = tables.trigger->evaluate({eta, pt, muon_key});
        }
        if (!is_on_plateau) continue;
        data_inefficiency *= 1 - std::min(kTriggerEfficiency * trigger_factor, 1.0);
        mc_inefficiency *= 1 - kTriggerEfficiency;
      }
      if (mc_inefficiency < 1) factors[18 + index] = (1 - data_inefficiency) / (1 - mc_inefficiency);
    }
    return factors;
  };
  auto compute_nominal_b_tag = [&tables](Jets jets, const Shifted& shifted) {
    return compute_b_tag_factor(tables, jets, shifted.factors, shifted.b_tag_key);
  };
  auto compute_weight = [](double weight_without_b_tag, double b_tag) { return weight_without_b_tag * b_tag; };
  auto multiply_factors = [](float weight, Doubles factors) {
    double product = weight;
    for (size_t i = 0; i < factors.size(); i += 3) product *= factors[i];
    return product;
  };
  auto vary_weight = [&tables](double weight, double weight_without_b_tag, Doubles factors, Jets jets,
                               const Shifted& nominal, Floats scale, Floats shower, Floats pdf) {
    RVec<double> weights;
    for (size_t i = 0; i < factors.size(); i += 3)
      for (int index : {1, 2}) weights.push_back(weight * factors[i + index] / factors[i]);
    for (auto& source : kBTagSources)
      for (const char* direction : {"up_", "down_"})
        weights.push_back(weight_without_b_tag * compute_b_tag_factor(tables, jets, nominal.factors, direction + source));
    for (int index : {7, 1, 5, 3}) weights.push_back(weight * scale[index] / scale[4]);
    for (int index : {0, 2, 1, 3}) weights.push_back(weight * shower[index]);
    double variance = 0;
    for (int index = 1; index <= 100; index++) variance += std::pow(double(pdf[index]) / pdf[0] - 1, 2);
    for (int sign : {1, -1}) weights.push_back(weight * (1 + sign * std::sqrt(variance)));
    for (int index : {102, 101}) weights.push_back(weight * pdf[index] / pdf[0]);
    return weights;
  };
  auto tags = list_tags(kEventFactors);
  for (auto& tag : list_tags(kBTagSources, "btag_")) tags.push_back(tag);
  for (auto& tag : list_tags(kTheorySources)) tags.push_back(tag);
  return events
      .Define("factors", compute_factors,
              {"leptons", "Electron_deltaEtaSC", "Pileup_nTrueInt", "L1PreFiringWeight_Nom", "L1PreFiringWeight_Up",
               "L1PreFiringWeight_Dn"})
      .Define("weight_without_b_tag", multiply_factors, {"genWeight", "factors"})
      .Define("b_tag_factor", compute_nominal_b_tag, {"jets", "shifted"})
      .Define("weight", compute_weight, {"weight_without_b_tag", "b_tag_factor"})
      .Vary("weight", vary_weight,
            {"weight", "weight_without_b_tag", "factors", "jets", "shifted", "LHEScaleWeight", "PSWeight", "LHEPdfWeight"},
            tags, "factor");
}

static ROOT::RDF::RNode apply_preselection(ROOT::RDF::RNode events) {
  auto passes_all = [](bool a, bool b, bool c, bool d, bool e, bool f, bool g, bool h) {
    return a && b && c && d && e && f && g && h;
  };
  return events.Filter([](bool muon, bool electron) { return muon || electron; }, {"HLT_IsoMu24", "HLT_Ele32_WPTight_Gsf"})
      .Filter(passes_all, {"Flag_goodVertices", "Flag_globalSuperTightHalo2016Filter", "Flag_HBHENoiseFilter",
                           "Flag_HBHENoiseIsoFilter", "Flag_EcalDeadCellTriggerPrimitiveFilter", "Flag_BadPFMuonFilter",
                           "Flag_eeBadScFilter", "Flag_ecalBadCalibFilter"});
}

static std::string analyse(const std::string& directory, const std::vector<std::string>& paths) {
  const Tables tables(directory);
  auto passes_cuts = [](Jets jets, const Shifted& shifted) {
    int b_jet_count = 0;
    for (size_t i = 0; i < jets.size(); i++)
      b_jet_count += is_selected(jets[i], shifted.factors[i]) && float(jets[i].score) > kBTagThreshold;
    return b_jet_count >= 4 && std::hypot(shifted.met_x, shifted.met_y) > 30;
  };
  auto rescale = [](Floats values, const Shifted& shifted) { return RVec<float>(values * shifted.factors); };
  ROOT::RDataFrame events("Events", paths);
  auto corrected = correct_jets(select_leptons(apply_preselection(events)), tables);
  auto selected =
      define_weights(corrected.Filter(passes_cuts, {"jets", "shifted"}), tables)
          .Define("shifted_Jet_pt", rescale, {"Jet_pt", "shifted"})
          .Define("shifted_Jet_mass", rescale, {"Jet_mass", "shifted"})
          .Define("shifted_MET_pt", [](const Shifted& s) { return float(std::hypot(s.met_x, s.met_y)); }, {"shifted"})
          .Define("shifted_MET_phi", [](const Shifted& s) { return float(std::atan2(s.met_y, s.met_x)); }, {"shifted"});
  std::vector<ROOT::RDF::Experimental::RResultMap<TH1D>> histograms;
  for (auto& nominal : book_histograms<double>(selected, "shifted_", "weight"))
    histograms.push_back(ROOT::RDF::Experimental::VariationsFor(nominal));
  auto counts = ROOT::RDF::Experimental::VariationsFor(selected.Count());
  auto event_numbers = selected.Take<ULong64_t>("event");
  std::string text = format_event_numbers(*event_numbers);
  text += ", \"variation_count\": " + std::to_string(histograms[0].GetKeys().size() - 1) + ", \"shifted_counts\": {";
  for (auto& key : counts.GetKeys())
    if (key != "nominal") text += "\"" + key.substr(key.find(':') + 1) + "\": " + std::to_string(counts[key]) + ",";
  text.back() = '}';
  return text;
}

int main(int argument_count, char** arguments) {
  if (argument_count != 2) return 2;
  serve_requests([&](const std::vector<std::string>& paths) { return analyse(arguments[1], paths); });
}
