#include "session/fit_log.h"

#include <cmath>
#include <fstream>

#include "base/file.h"
#include "base/layout.h"
#include "base/text.h"

namespace intaglio {
namespace {

std::string csv_cell(const std::string& name) {
  if (name.find_first_of(",\"\r\n") == std::string::npos) return name;
  std::string cell = "\"";
  for (const char each : name) cell.append(each == '"' ? 2 : 1, each);
  return cell + '"';
}

constexpr double kPlotWidth = 720, kPlotHeight = 400;
constexpr double kPlotLeft = 64, kPlotRight = kPlotWidth - 28, kPlotTop = 44, kPlotBottom = kPlotHeight - 48;

struct PlotSeries {
  std::string_view label, colour;
  bool has_dots = false;
  std::vector<std::pair<double, double>> points;
};

/// Maps values to pixels.
struct PlotAxis {
  double low = 0, high = 1, from = 0, to = 1;
  bool is_logarithmic = false;

  double pixel(double value) const {
    const auto scaled = [&](double x) { return is_logarithmic ? std::log(x) : x / 2; };
    return from + ((to - from) * ((scaled(value) - scaled(low)) / (scaled(high) - scaled(low))));
  }

  /// Round values, no closer than `least_gap`.
  Reals ticks(double least_gap) const {
    Reals values;
    const auto add = [&](double value) {
      if (value >= low && value <= high) values.push_back(value);
    };
    if (is_logarithmic) {
      const int first = static_cast<int>(std::floor(std::log10(low)));
      const int decades = static_cast<int>(std::ceil(std::log10(high))) - first;
      for (int i = 0; i <= decades; i += 1 + (decades / 9)) {
        for (const double digit : decades <= 3 ? Reals{1, 2, 5} : Reals{1}) add(digit * std::pow(10.0, first + i));
      }
      return values;
    }
    const double rough = std::max((high / 8) - (low / 8), least_gap);
    const double unit = std::pow(10.0, std::floor(std::log10(rough)));
    double gap = 10 * unit;
    for (const double digit : {5, 2, 1}) gap = digit * unit >= rough ? digit * unit : gap;
    for (int i = 0; i <= 9; ++i) add((std::ceil(low / gap) + i) * gap);
    return values;
  }
};

std::vector<PlotSeries> series_of(const Run& run) {
  std::vector<PlotSeries> all{
      {"steps", "#9ecae1", false, {}}, {"epoch mean", "#08519c", true, {}}, {"validation", "#e6550d", true, {}}};
  const auto add = [](PlotSeries& series, std::int64_t step, double loss) {
    if (std::isfinite(loss)) series.points.emplace_back(step, loss);
  };
  for (std::int64_t begin = 0; const double sum : run.curve.sums) {
    const std::int64_t end = std::min(begin + run.curve.stride, run.steps);
    add(all[0], (begin + end + 1) / 2, sum / static_cast<double>(end - begin));
    begin = end;
  }
  for (std::size_t i = 0; i < run.history.size(); i += 1 + (run.history.size() / LossCurve::kMostPoints)) {
    const Metrics& record = run.history[i];
    // A mean belongs to the middle of its epoch, and the validation to its end.
    const std::int64_t begin = i == 0 ? 0 : run.epoch_ends[i - 1];
    if (record.contains("loss")) add(all[1], (begin + run.epoch_ends[i] + 1) / 2, record.at("loss"));
    if (record.contains("val_loss")) add(all[2], run.epoch_ends[i], record.at("val_loss"));
  }
  std::erase_if(all, [](const PlotSeries& series) { return series.points.empty(); });
  return all;
}

PlotAxis loss_axis(const std::vector<PlotSeries>& all) {
  double low = all.empty() ? 0 : all[0].points[0].second;
  double high = low;
  for (const PlotSeries& series : all) {
    for (const auto& [step, loss] : series.points) {
      std::tie(low, high) = std::pair(std::min(low, loss), std::max(high, loss));
    }
  }
  if (low > 0 && high > 30 * low) return {low / 1.15, high * 1.15, kPlotBottom, kPlotTop, true};
  const double margin = std::max({(high / 20) - (low / 20), std::abs(high) / 1000, 1e-30});
  return {low >= 0 ? std::max(low - margin, 0.0) : low - margin, high + margin, kPlotBottom, kPlotTop};
}

std::string svg_label(double x, double y, std::string_view anchor, std::string_view label) {
  return text("<text x='{:.1f}' y='{:.1f}' text-anchor='{}'>{}</text>\n", x, y, anchor, label);
}

std::string svg_line(double x1, double y1, double x2, double y2, std::string_view colour, int width = 1) {
  return text("<path d='M{:.1f} {:.1f}L{:.1f} {:.1f}' stroke='{}' stroke-width='{}'/>\n", x1, y1, x2, y2, colour,
              width);
}

}  // namespace

void LossCurve::add(std::int64_t step, double loss) {
  if (step == stride * std::ssize(sums) && sums.size() == kMostPoints) {
    for (std::size_t i = 0; i < kMostPoints / 2; ++i) sums[i] = sums[2 * i] + sums[(2 * i) + 1];
    sums.resize(kMostPoints / 2);
    stride *= 2;
  }
  if (step >= stride * std::ssize(sums)) sums.push_back(0);
  sums.back() += loss;
}

void CsvLog::update(std::span<const Metrics> history) {
  if (path_.empty() || history.size() == rows_written_) return;
  const std::size_t known = columns_.size();
  if (known == 0) columns_ = {"epoch", "loss"};
  for (const Metrics& record : history.subspan(rows_written_)) {
    for (const auto& [name, value] : record) {
      if (!contains(columns_, name)) columns_.push_back(name);
    }
  }
  const bool starts_anew = columns_.size() > known;
  std::string lines;
  if (starts_anew) {
    for (const std::string& name : columns_) lines += csv_cell(name) + ',';
    lines.back() = '\n';
  }
  for (const Metrics& record : history.subspan(starts_anew ? 0 : rows_written_)) {
    for (const std::string& name : columns_) lines += record.contains(name) ? text("{},", record.at(name)) : ",";
    lines.back() = '\n';
  }
  if (starts_anew) {
    write_file(path_, lines);
  } else if (!(std::ofstream(path_, std::ios::app) << lines << std::flush)) {
    fail<FileError>("cannot write {}", escaped(path_.string()));
  }
  rows_written_ = history.size();
}

std::string loss_curve_svg(const Run& run) {
  const std::vector<PlotSeries> all = series_of(run);
  const PlotAxis x{0, static_cast<double>(std::max<std::int64_t>(run.steps, 1)), kPlotLeft, kPlotRight};
  const PlotAxis y = loss_axis(all);
  std::string svg = text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='{0}' height='{1}' viewBox='0 0 {0} {1}' font-family='sans-serif' "
      "font-size='12' fill='#333'>\n<title>Loss</title>\n<rect width='{0}' height='{1}' fill='white'/>\n",
      kPlotWidth, kPlotHeight);
  for (const double loss : y.ticks(0)) {
    svg += svg_line(kPlotLeft, y.pixel(loss), kPlotRight, y.pixel(loss), "#e8e8e8");
    svg += svg_label(kPlotLeft - 8, y.pixel(loss) + 4, "end", text("{:.5g}", loss + 0.0));
  }
  for (const double step : x.ticks(1)) {
    svg += svg_line(x.pixel(step), kPlotBottom, x.pixel(step), kPlotBottom + 5, "#888");
    svg += svg_label(x.pixel(step), kPlotBottom + 19, "middle", text("{:.0f}", step));
  }
  svg += svg_line(kPlotLeft, kPlotBottom, kPlotRight, kPlotBottom, "#888");
  svg += svg_label((kPlotLeft + kPlotRight) / 2, kPlotHeight - 10, "middle", "step");
  svg += svg_label(kPlotLeft, kPlotTop - 16, "start", y.is_logarithmic ? "loss (log scale)" : "loss");

  constexpr double kLegendWidth = 112;
  for (double legend = kPlotRight - (kLegendWidth * static_cast<double>(all.size())); const PlotSeries& series : all) {
    std::string points;
    std::string dots;
    for (const auto& [step, loss] : series.points) {
      points += text("{:.1f},{:.1f} ", x.pixel(step), y.pixel(loss));
      if (!series.has_dots || series.points.size() > 60) continue;
      dots += text("<circle cx='{:.1f}' cy='{:.1f}' r='3' fill='{}'/>\n", x.pixel(step), y.pixel(loss), series.colour);
    }
    svg += text("<polyline points='{}' fill='none' stroke='{}' stroke-width='{}' stroke-linejoin='round'/>\n{}", points,
                series.colour, series.has_dots ? 2 : 1, dots);
    svg += svg_line(legend + 12, kPlotTop - 20, legend + 32, kPlotTop - 20, series.colour, 3);
    svg += svg_label(legend + 38, kPlotTop - 16, "start", series.label);
    legend += kLegendWidth;
  }
  return svg + "</svg>\n";
}

}  // namespace intaglio
