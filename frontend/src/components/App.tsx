import { useSignal } from "@preact/signals";
import { handleKeyDown } from "../keyboard";
import type { Page } from "../state/page";
import { ActionBar } from "./ActionBar";
import { Alerts } from "./Alerts";
import { BatchDialog } from "./BatchDialog";
import { ClassDialog } from "./ClassDialog";
import { ClassPanel } from "./ClassPanel";
import { Grid } from "./Grid";
import { Header } from "./Header";
import { HelpDialog } from "./HelpDialog";
import { Notice } from "./Notice";
import { ReportDialog } from "./ReportDialog";
import { SaveDialog } from "./SaveDialog";
import { Toolbar } from "./Toolbar";
import { Viewer } from "./Viewer";

/** The notebook's theme if there is one, and otherwise the system's. */
function detectDarkTheme(): boolean {
  const { jpThemeLight, vscodeThemeKind } = document.body.dataset;
  if (jpThemeLight) return jpThemeLight === "false";
  return vscodeThemeKind ? !vscodeThemeKind.includes("light") : matchMedia("(prefers-color-scheme: dark)").matches;
}

export function App({ page, isEmbedded }: { page: Page; isEmbedded: boolean }) {
  const isDark = useSignal(detectDarkTheme());
  const status = page.labels.status.value;
  const dialog = page.dialog.value;
  const view = page.view.value;
  return (
    <div
      class={isEmbedded ? "app embedded" : "app"}
      style={{ colorScheme: isDark.value ? "dark" : "light" }}
      role="application"
      aria-label="Image labelling"
      onKeyDown={(event) => handleKeyDown(page, event)}
    >
      <Header page={page} onToggleTheme={() => (isDark.value = !isDark.value)} />
      <ClassPanel page={page} />
      <main>
        {status ? (
          <>
            <Toolbar page={page} />
            <Grid key={view.title} page={page} view={view} takesFocus={!isEmbedded || page.gridElement !== null} />
            <ActionBar page={page} />
          </>
        ) : (
          <Notice title="Connecting" isBusy />
        )}
        <Alerts page={page} />
      </main>
      {dialog?.type === "viewer" && <Viewer page={page} />}
      {dialog?.type === "save" && <SaveDialog page={page} />}
      {dialog?.type === "report" && <ReportDialog page={page} />}
      {dialog?.type === "batch" && <BatchDialog page={page} />}
      {dialog?.type === "help" && <HelpDialog page={page} />}
      {dialog?.type === "class" && <ClassDialog page={page} className={dialog.className} />}
    </div>
  );
}
