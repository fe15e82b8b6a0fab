// Light or dark: the system's choice, until the reader picks the other.

const KEY = "otel-bridge.theme";

export function offerThemes(control) {
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const system = () => (systemIsDark.matches ? "dark" : "light");
  let chosen = null;
  const other = () => ((chosen ?? system()) === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.style.colorScheme = chosen ?? "";
    control.textContent = other() === "dark" ? "Dark theme" : "Light theme";
  };
  control.addEventListener("click", () => {
    chosen = other() === system() ? null : other();
    apply();
    withStorage((storage) => (chosen ? storage.setItem(KEY, chosen) : storage.removeItem(KEY)));
  });
  systemIsDark.addEventListener("change", apply);
  withStorage((storage) => (chosen = storage.getItem(KEY)));
  apply();
}

function withStorage(use) {
  try {
    use(localStorage);
  } catch {
    // With storage blocked, the choice lasts until the page is reloaded.
  }
}
