// Numbers and times as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 }).format;
export const number = new Intl.NumberFormat("en", { maximumFractionDigits: 6 }).format;

export function count(n, one, many = `${one}s`) {
  return `${number(n)} ${n === 1 ? one : many}`;
}

export function duration(us) {
  if (us < 999.5) return `${Math.round(us)} µs`;
  if (us < 999_500) return `${threeDigits(us / 1e3)} ms`;
  if (us < 59_950_000) return `${threeDigits(us / 1e6)} s`;
  const seconds = Math.round(us / 1e6);
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  const minutes = Math.round(seconds / 60);
  return `${number(Math.floor(minutes / 60))}h ${minutes % 60}m`;
}

export function ago(ms) {
  const units = [
    [86_400e3, "day"],
    [3600e3, "hour"],
    [60e3, "minute"],
  ];
  const [length, unit] = units.find(([each]) => ms >= each) ?? [];
  return unit ? `${count(Math.floor(ms / length), unit)} ago` : "under a minute ago";
}

export const percent = new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 3 }).format;

const cents = new Intl.NumberFormat("en", { style: "currency", currency: "USD" }).format;
/** One model call often costs less than a cent, which must not read as nothing. */
export const dollars = (usd) => (usd > 0 && usd < 0.1 ? `$${threeDigits(usd)}` : cents(usd));

export const tokens = ({ input, output }) => `${number(input)} in, ${number(output)} out`;

export const withoutPackage = (errorClass) => /^[\w.]+\.([A-Z]\w*)$/.exec(errorClass)?.[1] ?? errorClass;

export function size(bytes) {
  if (bytes < 1000) return `${bytes} B`;
  return bytes < 1000 * 1024 ? `${threeDigits(bytes / 1024)} KiB` : `${threeDigits(bytes / 1024 ** 2)} MiB`;
}

const clock = { hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
const day = { month: "short", day: "numeric" };
const thisYear = new Intl.DateTimeFormat(undefined, { ...day, ...clock });
const anyYear = new Intl.DateTimeFormat(undefined, { year: "numeric", ...day, ...clock });

const zoned = new Intl.DateTimeFormat("en", { timeZoneName: "shortOffset" });

/** The browser's time zone at a moment, such as `UTC+1`. */
export function zone(timestamp) {
  const { value } = zoned.formatToParts(new Date(timestamp)).find(({ type }) => type === "timeZoneName");
  return value.replace(/^GMT(\+0$)?/, "UTC");
}

export function moment(timestamp) {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return timestamp;
  return (date.getFullYear() === new Date().getFullYear() ? thisYear : anyYear).format(date);
}
