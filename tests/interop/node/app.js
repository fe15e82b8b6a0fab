// Calls the service at the first argument. The standard variables configure the SDK.
const { diag, DiagConsoleLogger, DiagLogLevel, SpanStatusCode, trace } = require("@opentelemetry/api");
const { logs, SeverityNumber } = require("@opentelemetry/api-logs");
const { UndiciInstrumentation } = require("@opentelemetry/instrumentation-undici");
const { NodeSDK } = require("@opentelemetry/sdk-node");
const undici = require("undici");

diag.setLogger(new DiagConsoleLogger(), DiagLogLevel.WARN);
const sdk = new NodeSDK({ instrumentations: [new UndiciInstrumentation()] });
sdk.start();

const upstream = process.argv[2];
const tracer = trace.getTracer("shop");
const dispatcher = new undici.RetryAgent(new undici.Agent(), { minTimeout: 10 });

function step(name, work) {
  return tracer.startActiveSpan(name, async (span) => {
    await work(span);
    span.end();
    // Start times are rounded to the millisecond, which could swap two quick siblings.
    await new Promise((resolve) => setTimeout(resolve, 3));
  });
}

async function get(path) {
  const response = await undici.fetch(upstream + path, { dispatcher });
  await response.arrayBuffer();
}

async function checkout(span) {
  span.setAttributes({
    "order.id": "Zoë-7",
    "order.items": 3,
    "order.total": 9.5,
    "order.gift": true,
    "order.tags": ["a", "b"],
  });
  span.addEvent("priced");
  logs.getLogger("shop").emit({ body: "stock is low", severityNumber: SeverityNumber.WARN });
  await step("busy-twice", () => get("/busy-twice"));
  await step("moved", () => get("/moved"));
  await step("charge", (charge) => {
    charge.recordException(new RangeError("card declined"));
    charge.setStatus({ code: SpanStatusCode.ERROR });
  });
  // A log record that comes after its span is placed is dropped, so these go first.
  await logs.getLoggerProvider().forceFlush();
}

step("checkout", checkout)
  .then(() => dispatcher.close())
  .then(() => sdk.shutdown());
