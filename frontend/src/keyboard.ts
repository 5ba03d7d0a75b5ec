import { SKIPPED } from "./protocol";
import type { Page } from "./state/page";
import { ReviewView } from "./views/review";

/** What the help dialog lists. Letters and digits are reserved for classes. */
export const SHORTCUT_HELP: readonly (readonly [keys: readonly string[], description: string])[] = [
  [["1", "2", "…"], "Label the selection with that class"],
  [["/"], "Find a class by name, or add one"],
  [["Enter"], "Accept the suggestion. In Review, confirm the whole screen"],
  [["-"], "Skip the selection"],
  [["Delete"], "Remove the selection's labels"],
  [["Space"], "Enlarge the image"],
  [["←", "↑", "↓", "→"], "Move. With Shift, select a range"],
  [["Ctrl", "A"], "Select all on the screen"],
  [["Ctrl", "Z"], "Undo. With Shift, redo"],
  [["[", "]"], "Previous or next class, in Review"],
  [[",", "."], "Previous or next view"],
  [["<", ">"], "Smaller or larger tiles"],
  [["*"], "Stretch the contrast of dark or faint images"],
  [["?"], "This list"],
];

export function handleKeyDown(page: Page, event: KeyboardEvent): void {
  const target = event.composedPath()[0] as HTMLElement;
  const isTyping = target.matches("input, select");
  const isActivatingControl = target.matches("button") && (event.key === "Enter" || event.key === " ");
  const isInForm = page.dialog.value !== null && page.dialog.value.type !== "viewer";
  event.stopPropagation(); // Notebook hosts have shortcuts of their own.
  if (isTyping || isActivatingControl || isInForm) return;
  // Some layouts type punctuation with AltGr, which reports Ctrl as well.
  const hasCommandKey = (event.ctrlKey || event.metaKey) && !event.getModifierState("AltGraph");
  const command = hasCommandKey ? findEditingCommand(page, event) : findCommand(page, event);
  if (!command) {
    // Before any class has a key, typing names the first one. The character then goes into the box.
    if (!hasCommandKey && event.key.length === 1 && !page.classes.names.value.length) page.searchElement?.focus();
    return;
  }
  event.preventDefault();
  command();
}

function findEditingCommand(page: Page, event: KeyboardEvent): (() => void) | undefined {
  const commands: Record<string, () => void> = {
    a: () => page.view.value.selectAll(),
    z: () => (event.shiftKey ? page.redoEdit() : page.undoEdit()),
    y: () => page.redoEdit(),
  };
  return commands[event.key.toLowerCase()];
}

function findCommand(page: Page, event: KeyboardEvent): (() => void) | undefined {
  const view = page.view.value;
  const { start, stop } = view.viewport.getVisibleRange();
  const columnCount = view.viewport.columnCount.value;
  const moveBy = (offset: number) => () => view.moveCursor(view.selection.cursor.value + offset, event.shiftKey);
  // A held key must not label images that the user has not seen.
  const ignoreRepeat = (command: () => void) => () => event.repeat || command();
  const commands: Record<string, () => void> = {
    ArrowLeft: moveBy(-1),
    ArrowRight: moveBy(1),
    ArrowUp: moveBy(-columnCount),
    ArrowDown: moveBy(columnCount),
    PageUp: moveBy(start - stop),
    PageDown: moveBy(stop - start),
    Home: moveBy(-Infinity),
    End: moveBy(Infinity),
    Enter: ignoreRepeat(() => page.confirmSuggestions()),
    "-": ignoreRepeat(() => page.labelSelection(SKIPPED)),
    Delete: () => page.labelSelection(null),
    Backspace: () => page.labelSelection(null),
    " ": () => (page.dialog.value = page.dialog.value || !view.items.value.length ? null : { type: "viewer" }),
    "*": () => page.thumbnails.toggleEnhancement(),
    "?": () => (page.dialog.value = { type: "help" }),
    "/": () => page.searchElement?.focus(),
    "[": () => view instanceof ReviewView && view.showAdjacentClass(-1),
    "]": () => view instanceof ReviewView && view.showAdjacentClass(1),
    ",": () => page.showAdjacentView(-1),
    ".": () => page.showAdjacentView(1),
    "<": () => page.scaleTiles(0.8),
    ">": () => page.scaleTiles(1.25),
  };
  const className = event.altKey ? undefined : page.classes.findNameByShortcut(event.key);
  return className === undefined ? commands[event.key] : ignoreRepeat(() => page.labelSelection(className));
}
