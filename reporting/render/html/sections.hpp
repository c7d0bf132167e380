#pragma once

#include <functional>
#include <set>

#include "reporting/render/html/markup.hpp"
#include "reporting/render/html/report.hpp"

// The parts of the report. Each is empty where the evidence has nothing for it. To add one, list it in report.cpp.

namespace gpuaccept::render {

/// A host, or some of its GPUs, that checks have named.
struct Culprit {
  std::string host;
  std::vector<const Rank*> gpus;  ///< one, or all of the host's; none where the evidence points only to the host
  bool only_its_group = false;    ///< it trained in a slow group, and no sharper check names any of them
  Status status = Status::warn;
  std::set<std::string> checks;
  std::size_t company = SIZE_MAX;  ///< the fewest hosts that one of those checks names
};

/// Those that failed come first; and of those, one bad board before a hall of hot ones.
std::vector<Culprit> culprits_of(const Dossier& dossier);
/// `brief` leaves out what will not fit on the first screen.
Html culprit_table(const std::vector<Culprit>& culprits, bool brief);
/// The ranks of this run that any of these checks name.
std::set<int> blamed_ranks(const Dossier& dossier, const acceptance::Run& run, const std::set<std::string>& ids);

Html first_screen(const Dossier& dossier);
Html faults_section(const Dossier& dossier);
Html retests_section(const Dossier& dossier);
Html criteria_section(const Dossier& dossier);
Html scaling_section(const Dossier& dossier);
Html gpus_section(const Dossier& dossier);
Html timeline_section(const Dossier& dossier);
Html bandwidth_section(const Dossier& dossier);
Html pairs_section(const Dossier& dossier);
Html energy_section(const Dossier& dossier);
Html inventory_section(const Dossier& dossier);
Html record_section(const Dossier& dossier);

/// The runs, and then the surveys.
std::vector<const acceptance::Run*> results_files(const acceptance::Evidence& evidence);

/// What `draw_run` makes of each run, under its file's name where there are several. The runs share one allowance of
/// heat map cells, which is what bounds the page's size.
Html for_each_run(const Dossier& dossier,
                  const std::function<Html(const acceptance::Run& run, std::size_t most_cells)>& draw_run);

}  // namespace gpuaccept::render
