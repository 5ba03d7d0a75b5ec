import { SHORTCUT_HELP } from "../keyboard";
import type { Page } from "../state/page";
import { Dialog } from "./Dialog";

export function HelpDialog({ page }: { page: Page }) {
  return (
    <Dialog page={page} title="Keyboard shortcuts">
      <table>
        {SHORTCUT_HELP.map(([keys, description]) => (
          <tr key={description}>
            <th>
              {keys.map((key) => (
                <kbd key={key}>{key}</kbd>
              ))}
            </th>
            <td>{description}</td>
          </tr>
        ))}
      </table>
      <p class="muted">
        Shift-click selects a range, and Ctrl-click or a tap adds one image. On a Mac, use ⌘ for Ctrl.
      </p>
    </Dialog>
  );
}
