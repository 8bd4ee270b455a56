// A view for each tool. A host need not say which tool ran, so the result's fields decide.

function topology({ name, version, quorum, guests, nodes, storage, pools, ha_rules }, cluster) {
  const nouns = { vm: "VM", container: "container", template: "template" };
  const tally = ([kind, count]) => [nouns[kind] ? nouns[kind] + (count === 1 ? "" : "s") : kind, number(count)];
  const isWhole = rowsOf(nodes).every((node) => node.status === "online");
  const tone = quorum?.startsWith("LOST") ? "critical" : isWhole ? "ok" : "warning";
  const byPool = Object.entries(pools ?? {}).map(([pool, size]) => h("span.badge", `${pool} · ${size}`));
  const card = (node) =>
    h(
      ".card",
      h(".between", h("b", node.node), badge(node.status)),
      h(".labelled", h("span", "CPU"), usage(node.cpu_pct), h("span", "Memory"), usage(node.mem_pct)),
      h(".quiet", `${node.guests} guests · ${number(node.cores)} cores · ${number(node.mem_gib, " GiB")}`),
    );
  return [
    heading(
      cluster ?? name ?? "Proxmox VE",
      version && h("span.quiet", `Proxmox VE ${version}`),
      quorum && badge(tone, quorum.replace(/^(ok|LOST)/, "quorum $1")),
    ),
    tiles(Object.entries(guests).map(tally)),
    section("Nodes", h(".cards", rowsOf(nodes).map(card))),
    ...fields({ storage, ha_rules }),
    byPool.length > 0 && section("Pools", h(".row", byPool)),
  ];
}

function health({ verdict, state, findings, ...rest }, cluster) {
  const row = ({ severity, code, evidence, next }) =>
    finding(severity, code, [h("p", evidence), next && h("p.quiet", `Next: ${next}`)]);
  return [
    heading(cluster ? `Health of ${cluster}` : "Health", state && h("span.quiet", state), badge(verdict)),
    findings ? h("section", rowsOf(findings).map(row)) : h("p.quiet", "No findings."),
    ...fields(rest),
  ];
}

function metrics({ window, subject, step_min, metrics, busiest, nodes, notes, ...rest }, cluster) {
  const span = window.split("..").map(Date.parse);
  const [moving, steady] = [true, false].map((moves) => rowsOf(metrics).filter((row) => !!row.highs === moves));
  const ranked = busiest?.columns.find((key) => key.startsWith("avg_"));
  const share = (row) => meter((100 * row[ranked]) / rowsOf(busiest)[0][ranked], cell(ranked, row[ranked]));
  const level = ({ metric, avg }) => [named(metric).label, number(avg, named(metric).unit)];
  return [
    heading(
      [cluster, subject].filter(Boolean).join(": ") || "Usage",
      h("span.quiet", `${span.map(moment).join(" to ")} UTC`),
    ),
    ...notices("info", notes),
    moving.length > 0 && h(".cards.wide", moving.map((row) => chart(row, span))),
    steady.length > 0 && section("Steady", tiles(steady.map(level))),
    ...fields({ nodes }),
    busiest && section("Busiest guests", grid(busiest, { [ranked]: share })),
    ...fields(rest),
  ];
}

const GAPS = {
  no_backup: "warning", failed: "warning", failed_verification: "warning", stale: "warning", no_job: "warning",
  unconfirmed: "unknown", disks_left_out: "info", guest_gone: "info",
};

function backups({ backups, storages, ...rest }, cluster) {
  const rows = rowsOf(storages);
  const oldest = Math.max(...rows.map((row) => row.oldest_days), 1);
  const ages = ({ newest_days, oldest_days }) =>
    oldest_days == null
      ? h("span.quiet", "unknown")
      : meter((100 * oldest_days) / oldest, `${newest_days}–${oldest_days} d`, "", (100 * newest_days) / oldest);
  const card = (row) =>
    h(
      ".card",
      h(".between", h("b", row.storage), h("span.quiet", row.purpose ?? row.type)),
      h(".labelled.ages", h("span", "Used"), usage(row.used_pct), h("span", "Ages"), ages(row)),
      h(
        ".quiet",
        `${number(row.backups)} backups · ${number(row.size_gib, " GiB")}`,
        row.older > 0 && ` · ${number(row.older)} old, ${number(row.older_gib, " GiB")}`,
      ),
    );
  const gaps = Object.keys(GAPS).filter((key) => rest[key]);
  const gap = (key) => finding(GAPS[key], key, rest[key].map((line) => h("p", line)));
  const total = backups == null ? "count unknown" : `${number(backups)} found`;
  return [
    heading(cluster ? `Backups of ${cluster}` : "Backups", h("span.quiet", total)),
    rows.length > 0 && h(".cards.wide", rows.map(card)),
    gaps.length > 0 && h("section", gaps.map(gap)),
    ...fields(Object.fromEntries(Object.entries(rest).filter(([key]) => !gaps.includes(key)))),
  ];
}

function view({ clusters, warnings, target, ...result }, cluster = target) {
  const draw = "verdict" in result ? health : "window" in result ? metrics : "quorum" in result ? topology : backups;
  const parts = clusters ? Object.entries(clusters).map(([name, each]) => view(each, name)) : draw(result, cluster);
  return h("article", parts, notices("warning", warnings));
}

/** An error has no structured content, and some hosts pass on only the text. */
function page({ structuredContent, content }) {
  const text = content?.[0]?.text ?? "";
  try {
    const result = structuredContent ?? JSON.parse(text);
    return result.error ? h("p.notice.critical", `${result.error.message} ${result.error.next}`) : view(result);
  } catch (error) {
    console.error(error);
    return h("p.notice.warning", text || "The tool gave no result.");
  }
}
