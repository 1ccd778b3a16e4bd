// Write benchmark inputs with ROOT itself, so that their baskets, checksums and metadata are those of CMS's files.
// usage: write_nanoaod tree SOURCE OUTPUT COMPRESSION TEMPLATE   Copy SOURCE, and add TEMPLATE's other branches.
//        write_nanoaod rntuple SOURCE OUTPUT COMPRESSION         Convert SOURCE's events to an RNTuple.
//        write_nanoaod copy SOURCE OUTPUT RUN                    Copy SOURCE's baskets, under another run number.
#include <ROOT/RNTupleImporter.hxx>
#include <TFile.h>
#include <TLeaf.h>
#include <TTree.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

// CMS flushes all baskets after the first 1,000 events, and then every 10 MB, which is about 4,700 top-quark events.
constexpr long long kFirstClusterSize = 1000;
constexpr long long kClusterSize = 4700;
constexpr int kDefaultBasketSize = 32000;
// The added branches are never read, so they get the fastest compression: ZSTD, level 1.
constexpr int kFillerCompression = 501;
constexpr size_t kBufferSize = 4096;

static std::string get_leaf_list(TBranch* branch) {
  static const std::map<std::string, std::string> type_codes = {
      {"Bool_t", "O"}, {"Char_t", "B"},  {"UChar_t", "b"},  {"Short_t", "S"},  {"UShort_t", "s"}, {"Int_t", "I"},
      {"UInt_t", "i"}, {"Float_t", "F"}, {"Double_t", "D"}, {"Long64_t", "L"}, {"ULong64_t", "l"}};
  auto leaf = static_cast<TLeaf*>(branch->GetListOfLeaves()->First());
  std::string dimension = leaf->GetLeafCount() ? std::string("[") + leaf->GetLeafCount()->GetName() + "]" : "";
  return branch->GetName() + dimension + "/" + type_codes.at(leaf->GetTypeName());
}

static void write_tree(const char* source_path, const char* output_path, int compression, const char* template_path) {
  TFile source_file(source_path), template_file(template_path), output(output_path, "RECREATE", "", compression);
  auto source = source_file.Get<TTree>("Events");
  auto template_tree = template_file.Get<TTree>("Events");
  auto tree = new TTree("Events", "Events");
  tree->SetAutoSave(0);
  tree->SetAutoFlush(0);
  std::vector<std::unique_ptr<char[]>> buffers;
  static char zeros[kBufferSize];
  static bool passed = true;
  for (auto branch : TRangeDynCast<TBranch>(source->GetListOfBranches())) {
    char* buffer = buffers.emplace_back(new char[kBufferSize]).get();
    branch->SetAddress(buffer);
    auto original = template_tree->GetBranch(branch->GetName());
    tree->Branch(branch->GetName(), static_cast<void*>(buffer), get_leaf_list(branch).c_str(),
                 original ? original->GetBasketSize() : kDefaultBasketSize);
  }
  for (auto original : TRangeDynCast<TBranch>(template_tree->GetListOfBranches())) {
    std::string name = original->GetName();
    if (tree->GetBranch(name.c_str())) continue;
    void* buffer = name.rfind("Flag_", 0) == 0 ? static_cast<void*>(&passed) : zeros;
    auto branch = tree->Branch(name.c_str(), buffer, get_leaf_list(original).c_str(), original->GetBasketSize());
    branch->SetTitle(original->GetTitle());
    branch->SetCompressionSettings(kFillerCompression);
  }
  for (long long entry = 0; entry < source->GetEntries(); entry++) {
    source->GetEntry(entry);
    tree->Fill();
    if ((entry + 1) % kClusterSize == kFirstClusterSize) tree->FlushBaskets();
  }
  source_file.Get<TTree>("Runs")->CloneTree();
  output.Write();
}

static void write_rntuple(const char* source_path, const char* output_path, int compression) {
  for (const char* name : {"Events", "Runs"}) {
    auto importer = ROOT::Experimental::RNTupleImporter::Create(source_path, name, output_path);
    auto options = importer->GetWriteOptions();
    options.SetCompression(compression);
    importer->SetWriteOptions(options);
    importer->SetIsQuiet(true);
    importer->Import();
  }
}

static void write_copy(const char* source_path, const char* output_path, unsigned int run) {
  TFile source_file(source_path), output(output_path, "RECREATE", "", source_file.GetCompressionSettings());
  auto source = source_file.Get<TTree>("Events");
  source->SetBranchStatus("run", false);
  auto tree = source->CloneTree(-1, "fast");
  auto branch = tree->Branch("run", &run, "run/i");
  for (long long entry = 0; entry < tree->GetEntries(); entry++) branch->BackFill();
  source_file.Get<TTree>("Runs")->CloneTree();
  output.Write();
}

int main(int argument_count, char** arguments) {
  if (argument_count == 6 && std::string(arguments[1]) == "tree")
    write_tree(arguments[2], arguments[3], std::stoi(arguments[4]), arguments[5]);
  else if (argument_count == 5 && std::string(arguments[1]) == "rntuple")
    write_rntuple(arguments[2], arguments[3], std::stoi(arguments[4]));
  else if (argument_count == 5 && std::string(arguments[1]) == "copy")
    write_copy(arguments[2], arguments[3], std::stoi(arguments[4]));
  else
    return 2;
}
