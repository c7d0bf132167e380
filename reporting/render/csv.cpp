#include <cmath>

#include <fmt/format.h>

#include "reporting/analysis/error_counters.hpp"
#include "reporting/analysis/step_windows.hpp"
#include "reporting/render/benchmark.hpp"
#include "reporting/render/csv_writer.hpp"
#include "reporting/render/profile.hpp"
#include "reporting/render/tables.hpp"
#include "reporting/results/run_settings.hpp"
#include "reporting/text/lists.hpp"
#include "reporting/text/utf8.hpp"
#include "reporting/text/words.hpp"

namespace gpuaccept::render {
namespace {

std::string date_of(const std::string& file, const ResultsByFile& results) {
  return results.contains(file) ? results.at(file)->provenance.start_time : "";
}

std::optional<int> unless_negative(int number) { return number < 0 ? std::nullopt : std::optional(number); }

void write_steps_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const TrainingTest& test : results.training) {
    const TextCell name(test.name);
    const TextCell model(test.workload.model);
    for (std::size_t repeat = 0; repeat < test.repeats(); ++repeat) {
      for (std::size_t place = 0; place < test.ranks.size(); ++place) {
        const TextCell host(results.ranks[test.ranks[place]].host);
        const std::span<const float> seconds = test.row(test.step_seconds, repeat, place);
        const std::span<const float> loss = test.row(test.loss, repeat, place);
        const std::vector<double> starts = step_start_seconds(test, repeat, place);
        for (std::size_t step = 0; step < seconds.size(); ++step) {
          if (std::isnan(seconds[step])) continue;
          csv.cells(name, model, test.world_size(), test.workload.batch_size_per_gpu, repeat, place / test.world_size(),
                    test.ranks[place], host, step, seconds[step], loss[step], starts[step])
              .end_row();
        }
      }
    }
  }
  csv.flush();
}

void write_windows_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const TrainingTest& test : results.training) {
    const TextCell name(test.name);
    for (std::size_t place = 0; place < test.ranks.size(); ++place) {
      const TextCell host(results.ranks[test.ranks[place]].host);
      for (const auto& [window, cell] : analysis::pace_of(test, place)) {
        csv.cells(name, window.repeat, place / test.world_size(), test.ranks[place], host, window.first_step,
                  window.steps, window.start_seconds, window.end_seconds, cell.mean_seconds, cell.deviation_seconds,
                  cell.longest_seconds, cell.delay_seconds, cell.mean_loss)
            .end_row();
      }
    }
  }
  csv.flush();
}

void write_outliers_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const TrainingTest& test : results.training) {
    for (const auto& [step, repeat, rank, seconds, loss] : test.outlying_steps)
      csv.cells(test.name, repeat, step, rank, results.ranks[rank].host, seconds, loss).end_row();
  }
  csv.flush();
}

void write_telemetry_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  const std::vector<Phase> phases = phases_of(results);
  for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
    const TextCell host(results.ranks[rank].host);
    const TextCell uuid(results.ranks[rank].gpu_uuid);
    for (const GpuSample& sample : results.telemetry[rank].samples) {
      csv.cells(rank, host, uuid, sample.start_seconds, sample.end_seconds, sample.readings,
                unless_negative(sample.slowdown_reasons));
      for (const SampleField& field : sample_fields) csv.cells(sample.*field.member);
      const Phase* phase = phase_of(sample, phases);
      csv.cells(phase == nullptr ? "" : phase->test, phase == nullptr ? "" : phase->name).end_row();
    }
  }
  csv.flush();
}

void write_collectives_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const FabricTest& test : results.fabric) {
    for (const Sweep& sweep : test.sweeps) {
      const auto repeat = sweep.scope == SweepScope::groups ? &sweep - test.sweeps.data() : 0;
      for (const std::vector<int>& group : sweep.groups()) {
        for (std::size_t size = 0; size < sweep.sizes(); ++size) {
          const GroupResult result = result_of(sweep, size, group);
          if (result.bytes == 0) continue;
          csv.cells(test.name, name_of(sweep.scope), name_of(sweep.collective), group.front(),
                    results.ranks[group.front()].host, group.size(), result.bytes, sweep.iterations[size],
                    result.seconds, result.algorithm_bandwidth / 1e9, result.bus_bandwidth / 1e9, result.wrong_values,
                    sweep.type, sweep.grouping, repeat)
              .end_row();
        }
      }
    }
  }
  csv.flush();
}

void write_pairs_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const FabricTest& test : results.fabric) {
    for (const PairTest& pair : test.pairs) {
      const std::vector<double> seconds = pair.sorted_seconds();
      const double median = seconds.empty() ? NAN : seconds[seconds.size() / 2];
      const auto [one, other] = pair.ranks;
      csv.cells(test.name, pair.round, int{pair.cross_check}, results.ranks[one].local_rank, one,
                results.ranks[one].host, other, results.ranks[other].host, test.pair_bytes, median,
                static_cast<double>(test.pair_bytes) / median / 1e9, pair.wrong_values[0] + pair.wrong_values[1])
          .end_row();
    }
  }
  csv.flush();
}

void write_probes_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (const ProbeRound& round : results.probes.rounds) {
    const ProbeKind& kind = results.probes.kind_of(round.probe);
    for (std::size_t place = 0; place < round.ranks.size(); ++place) {
      for (std::size_t sample = 0; sample < round.samples(); ++sample) {
        const float seconds = round.row(place)[sample];
        if (!(seconds > 0)) continue;
        csv.cells(round.probe, round.test, round.size, round.recheck, round.ranks[place],
                  results.ranks[round.ranks[place]].host, unless_negative(round.peers[place]), sample, seconds,
                  round.work / kind.work_per_rate_unit / seconds, kind.rate_units)
            .end_row();
      }
    }
  }
  csv.flush();
}

void write_ranks_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (std::size_t index = 0; index < results.ranks.size(); ++index) {
    const Rank& rank = results.ranks[index];
    csv.cells(index, rank.host, rank.local_rank, rank.device, rank.gpu_name, rank.gpu_uuid, rank.serial,
              rank.pci_address, rank.memory_bytes > 0 ? std::optional(rank.memory_bytes) : std::nullopt)
        .end_row();
  }
  csv.flush();
}

void write_inventory_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  const OptionalCount none;
  for (const HostInventory& host : results.inventory.hosts) {
    csv.cells(host.host, "host", host.host, "", host.product, host.serial, "", host.bios, host.driver, host.kernel, "",
              none, none, none, none)
        .end_row();
    for (const GpuInventory& gpu : host.gpus) {
      csv.cells(host.host, "gpu", gpu.pci_address, gpu.pci_address, gpu.name, gpu.serial, gpu.uuid, gpu.vbios,
                host.driver, host.kernel, gpu_access_names.at(static_cast<std::size_t>(gpu.access)), gpu.power_limit_w,
                gpu.pcie_width, gpu.nvlinks_active, none)
          .end_row();
    }
    for (const auto& [kind, ports] : {std::pair{"adapter", &host.rdma_ports}, {"interface", &host.interfaces}}) {
      for (const NetworkPort& port : *ports) {
        csv.cells(host.host, kind, port.name, port.pci_address, port.board, port.serial, port.guid, port.firmware, "",
                  host.kernel, port.active ? "up" : "down", none, none, none, port.rate_gbps)
            .end_row();
      }
    }
  }
  csv.flush();
}

void write_counters_table(const Results& results, const std::string& file, const CsvSink& sink) {
  CsvWriter csv(sink, file, results.provenance.start_time);
  for (std::size_t rank = 0; rank < results.telemetry.size(); ++rank) {
    const Rank& gpu = results.ranks[rank];
    for (const auto& [name, before, after] : analysis::error_counters_of(results.telemetry[rank]))
      csv.cells(gpu.host, "gpu", gpu.pci_address, rank, gpu.serial, name, before, after, gpu.gpu_uuid).end_row();
  }
  for (const auto& [rank, counters] : analysis::host_counters_of(results)) {
    for (const HostCounter& counter : counters) {
      csv.cells(results.ranks[rank].host, counted_part_names.at(static_cast<std::size_t>(counter.kind)), counter.part,
                "", "", counter.name, counter.before, counter.after, counter.label)
          .end_row();
    }
  }
  csv.flush();
}

void write_checks_table(const Verdict& verdict, const ResultsByFile& results, const CsvSink& sink) {
  CsvWriter csv(sink, "", "");
  for (const Check& check : verdict.checks) {
    csv.set_source(check.file, date_of(check.file, results));
    csv.cells(check.id, check.test, name_of(check.status), int{check.required}, check.value, check.unit,
              check.comparison, check.threshold, check.threshold ? name_of(check.source) : "",
              joined(check.hosts(), " "), joined(check.ranks(), " "), check.detail, check.advice)
        .end_row();
  }
  csv.flush();
}

/// The rows that a verdict rests on. A row that several GPUs share, as all those that pass do, has a line for each.
void write_parts_table(const Verdict& verdict, const ResultsByFile& results, const CsvSink& sink) {
  CsvWriter csv(sink, "", "");
  for (const PartResult& row : verdict.parts) {
    if (row.replaced && row.replaced_by.empty()) continue;  // a gap that the other runs filled
    csv.set_source(row.file, date_of(row.file, results));
    const TextCell detail(row.detail);
    const auto write = [&](std::string_view kind, std::string_view hosts, std::optional<int> rank,
                           std::string_view serial) {
      csv.cells(row.id, row.test, kind, hosts, rank, serial, row.part.name, name_of(row.status), row.fault, row.value,
                row.unit, row.comparison, row.threshold, int{row.waived}, int{row.effect}, row.replaced_by, detail)
          .end_row();
    };
    const bool of_each_gpu = !falls_short(row.status) && row.ranks && !row.ranks->empty() && results.contains(row.file);
    if (!of_each_gpu) {
      const bool has_one_rank = row.part.ranks.size() == 1;
      write(name_of(row.part.kind), joined(row.hosts, " "),
            has_one_rank ? std::optional(*row.part.ranks.begin()) : std::nullopt, row.part.serial);
      continue;
    }
    for (const int rank : *row.ranks) {
      const Rank& gpu = results.at(row.file)->ranks[rank];
      write(name_of(Part::Kind::gpu), gpu.host, rank, gpu.serial);
    }
  }
  csv.flush();
}

/// "NCCL_ALGO=Ring NCCL_PROTO=LL"
std::string settings_text(const std::map<std::string, std::string>& settings) {
  return joined(transformed(settings, [](const auto& each) { return each.first + "=" + each.second; }), " ");
}

/// A test has the name that its own file gives it, so that `file` and `test` join this table to the measurements.
void write_tests_table(const Verdict& verdict, const ResultsByFile& results, const CsvSink& sink) {
  CsvWriter csv(sink, "", "");
  for (const TestFigures& test : verdict.tests) {
    const Workload& workload = test.workload;
    const std::string name = test.name.substr(0, test.name.find('#'));
    csv.set_source(test.file, date_of(test.file, results));
    csv.cells(name, workload.model, workload.size, workload.precision, test.gpu_name, test.world_size, test.groups,
              workload.batch_size_per_gpu, test.repeats, test.step_seconds, test.samples_per_second,
              test.scaling_efficiency, test.tflops, test.share_of_peak, test.exposed_communication_seconds,
              test.joules_per_sample, workload.seq_length, workload.num_classes, workload.layers, workload.shard,
              workload.gradient_buckets, workload.attention, test.backend);
    if (results.contains(test.file)) {
      const Results& run = *results.at(test.file);
      const auto stored = std::ranges::find(run.training, name, &TrainingTest::name);
      csv.cells(workload.learning_rate, workload.seed, int{workload.fixed_batch},
                stored == run.training.end() ? std::nullopt : std::optional(stored->nccl_sms),
                settings_text(tuning_variables(run, name)), settings_text(run.provenance.versions),
                int{workload.checked}, trimmed(joined(tuning_flags(run.provenance), " ") + recipe_flags(workload)));
    } else {
      csv.cells("", "", "", "", "", "", "", "");  // a summary states none of these
    }
    csv.end_row();
  }
  csv.flush();
}

}  // namespace

void write_points_table(const BenchmarkTable& table, const CsvSink& sink) {
  CsvWriter csv(sink, "", "");
  const auto unless_zero = [](std::int64_t number) { return number == 0 ? std::nullopt : std::optional(number); };
  for (const PointFigures& figures : table.points) {
    const BenchmarkPoint& point = figures.point;
    csv.set_source(figures.file, figures.date);
    csv.cells(point.sweep, point.test, on_one_line(point.settings), on_one_line(point.variables),
              point_state_names.at(static_cast<std::size_t>(point.state)), point.detail,
              unless_zero(point.memory_bytes), unless_zero(figures.ranks), unless_zero(figures.repeats), figures.value,
              figures.unit, figures.noise, figures.seconds, name_of(figures.mark))
        .end_row();
  }
  csv.flush();
}

const std::array<MeasurementTable, 11> measurement_tables{
    {{"steps", "test,model,world_size,batch_size_per_gpu,repeat,group,rank,host,step,step_seconds,loss,start_seconds",
      write_steps_table},
     {"windows",
      "test,repeat,group,rank,host,first_step,steps,start_seconds,end_seconds,mean_seconds,deviation_seconds,longest_"
      "seconds,delay_seconds,mean_loss",
      write_windows_table},
     {"outliers", "test,repeat,step,rank,host,step_seconds,loss", write_outliers_table},
     {"telemetry",
      "rank,host,gpu_uuid,start_seconds,end_seconds,readings,slowdown_reasons,utilization,temperature_c,memory_"
      "temperature_c,sm_clock_mhz,memory_clock_mhz,power_w,peak_power_w,energy_joules,memory_used_bytes,pcie_"
      "generation,pcie_width,test,phase",
      write_telemetry_table},
     {"collectives",
      "test,scope,collective,first_rank,first_host,ranks,bytes,iterations,seconds,algbw_gb_per_second,busbw_gb_per_"
      "second,wrong_values,type,grouping,repeat",
      write_collectives_table},
     {"pairs", "test,round,retest,rail,rank,host,peer,peer_host,bytes,median_seconds,busbw_gb_per_second,wrong_values",
      write_pairs_table},
     {"probes", "probe,test,size,retest,rank,host,peer,sample,seconds,rate,rate_unit", write_probes_table},
     {"ranks", "rank,host,local_rank,device,gpu_name,gpu_uuid,serial,pci_address,memory_bytes", write_ranks_table},
     {"inventory",
      "host,kind,name,pci_address,model,serial,uuid,firmware,driver,kernel,state,power_limit_w,pcie_width,nvlinks_"
      "active,rate_gbps",
      write_inventory_table},
     {"counters", "host,kind,part,rank,serial,counter,before,after,label", write_counters_table},
     {"ops", ops_columns, write_ops_table}}};
const std::array<VerdictTable, 3> verdict_tables{
    {{"checks", "id,test,status,required,value,unit,comparison,threshold,source,hosts,ranks,detail,advice",
      write_checks_table},
     {"parts",
      "check,test,kind,hosts,rank,serial,name,status,fault,value,unit,comparison,threshold,waived,effect,replaced_by,"
      "detail",
      write_parts_table},
     {"tests",
      "test,model,size,precision,gpu_name,world_size,groups,batch_size_per_gpu,repeats,step_seconds,samples_per_second,"
      "scaling_efficiency,tflops_per_gpu,share_of_peak,exposed_communication_seconds,joules_per_sample,seq_length,num_"
      "classes,layers,shard,gradient_buckets,attention,backend,learning_rate,seed,fixed_batch,nccl_sms,variables,"
      "versions,checked,flags",
      write_tests_table}}};

}  // namespace gpuaccept::render
