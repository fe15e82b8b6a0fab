// What an empty server shows: how to send a first trace, and whether one is on its way.

import { hasToken } from "./api.js";
import { copyButton } from "./copying.js";
import { el, emptyState, refill, setText } from "./dom.js";
import { count } from "./format.js";

export function waiting(collector) {
  if (collector?.spans_waiting) return `${count(collector.spans_waiting, "span")} waiting to be placed`;
  if (collector?.records_waiting) return `${count(collector.records_waiting, "record")} waiting to be stored`;
  return "";
}

export class Welcome {
  #progress = el("p.progress", { role: "status" });
  #ways = el("div");
  element = emptyState("No graphs yet", this.#progress, this.#ways);

  show(collector) {
    setText(this.#progress, progress(collector));
    this.#progress.classList.toggle("busy", Boolean(waiting(collector)));
    refill(this.#ways, [collector?.grpc, collector?.http], () => ways(collector ?? {}));
  }
}

function progress(collector) {
  if (!collector) return "This server takes records, not OTLP. To receive spans, run otel-bridge collect.";
  const received = count(collector.spans_received ?? 0, "span");
  const tally = `${received} received, ${waiting(collector) || "none waiting"}.`;
  return collector.spans_waiting ? `${tally} A trace appears once its spans stop arriving.` : tally;
}

function ways({ grpc, http, tls, token }) {
  const server = new URL(".", location.href).href.replace(/\/$/, "");
  const exporting = (at, protocol) =>
    [
      `export OTEL_EXPORTER_OTLP_ENDPOINT=${tls ? "https" : "http"}://${reachable(at)}`,
      `export OTEL_EXPORTER_OTLP_PROTOCOL=${protocol}`,
      ...(token ? ['export OTEL_EXPORTER_OTLP_HEADERS="authorization=Bearer%20$RECEIVER_TOKEN"'] : []),
    ].join("\n");
  const toServer = (command) =>
    hasToken() ? `export OTEL_BRIDGE_API_KEY="$SERVER_TOKEN"\n${command}` : command;
  const ourExporter = `export OTEL_TRACES_EXPORTER=execution_graph\nexport OTEL_BRIDGE_ENDPOINT=${server}`;
  return [
    token && setFirst("RECEIVER_TOKEN", "--receiver-token"),
    hasToken() && setFirst("SERVER_TOKEN", "--server-token"),
    http && way("Point an app at OTLP/HTTP", exporting(http, "http/protobuf")),
    grpc && way("Point an app at OTLP/gRPC", exporting(grpc, "grpc")),
    !http && !grpc && way("Export from a Python app under opentelemetry-instrument", toServer(ourExporter)),
    way("Import stored traces", toServer(`otel-bridge import --endpoint ${server} traces.json`)),
  ];
}

const setFirst = (variable, flag) =>
  el("p", "First set ", el("code", variable), " to the value of ", el("code", flag), ".");

// A receiver on every interface is reached by the name that this page was.
function reachable(address) {
  return address.replace(/^(0\.0\.0\.0|\[::\])(?=:)/, location.hostname);
}

function way(title, command) {
  return el("section.way", el("header", el("h3", title), copyButton(title, command)), el("pre", command));
}
