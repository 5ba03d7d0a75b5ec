/** The entry points of both hosts: `mountStandalone` for the server, and the default export for anywidget. */

import type { RenderProps } from "@anywidget/types";
import { render } from "preact";
import { App } from "./components/App";
import { createClient, type Transport } from "./protocol";
import { Page } from "./state/page";
import gridStyles from "./styles/grid.css";
import layoutStyles from "./styles/layout.css";
import themeStyles from "./styles/theme.css";
import { createHttpTransport, createWidgetTransport } from "./transports";

/** Renders the page into a shadow root, which isolates its styles. Returns the function that unmounts it. */
function mountPage(host: HTMLElement, transport: Transport, isEmbedded: boolean): () => void {
  const styleSheet = new CSSStyleSheet();
  styleSheet.replaceSync(themeStyles + layoutStyles + gridStyles);
  const root = host.attachShadow({ mode: "open" });
  root.adoptedStyleSheets = [styleSheet];
  const page = new Page(createClient(transport));
  render(<App page={page} isEmbedded={isEmbedded} />, root);
  return () => {
    page.dispose();
    render(null, root);
  };
}

export function mountStandalone(host: HTMLElement, token: string): void {
  mountPage(host, createHttpTransport(token), false);
}

export default {
  render({ model, el }: RenderProps) {
    const host = el.appendChild(document.createElement("div"));
    host.dataset.lmSuppressShortcuts = "true"; // Or JupyterLab would treat keys as notebook commands.
    return mountPage(host, createWidgetTransport(model), true);
  },
};
