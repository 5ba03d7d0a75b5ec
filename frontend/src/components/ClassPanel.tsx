import { useSignal } from "@preact/signals";
import { formatCount } from "../format";
import { SKIPPED } from "../protocol";
import type { Page } from "../state/page";
import { Button, Icon } from "./Button";

const MAX_HINT_CLASS_COUNT = 5;

interface SearchOption {
  text: string;
  run: () => void;
}

/** The classes that contain `query`, the closest first, followed by the ways to add it as a class. */
function listSearchOptions(page: Page, query: string): SearchOption[] {
  const findOffset = (name: string) => name.toLowerCase().indexOf(query.toLowerCase());
  const options = page.classes.names.value
    .filter((name) => findOffset(name) >= 0)
    .sort((first, second) => findOffset(first) - findOffset(second) || first.length - second.length)
    .map((name) => ({ text: name, run: () => page.labelSelection(name) }));
  if (page.classes.findName(query)) return options;
  if (page.view.value.listSelectedIndices().length) {
    const addAndLabel = () => {
      page.classes.addNames([query]); // Its key must work before the write is acknowledged.
      page.labelSelection(query);
    };
    options.push({ text: `Label as new class “${query}”`, run: addAndLabel });
  }
  return [...options, { text: `Only add the class “${query}”`, run: () => page.classes.addNames([query]) }];
}

export function ClassPanel({ page }: { page: Page }) {
  const query = useSignal("");
  const activeIndex = useSignal(0);
  const options = query.value.trim() ? listSearchOptions(page, query.value.trim()) : [];
  const hasClasses = page.classes.names.value.length > 0;

  const closeSearch = (option?: SearchOption) => {
    option?.run();
    query.value = "";
    page.focusGrid();
  };
  const handleKeyDown = (event: KeyboardEvent) => {
    if (event.isComposing) return;
    if (event.key === "Enter") closeSearch(options[activeIndex.value]);
    else if (event.key === "Escape") closeSearch();
    else if (event.key === "ArrowDown") activeIndex.value = Math.min(activeIndex.value + 1, options.length - 1);
    else if (event.key === "ArrowUp") activeIndex.value = Math.max(activeIndex.value - 1, 0);
    else return;
    event.preventDefault();
  };

  return (
    <aside aria-label="Classes">
      <label class="search">
        <input
          ref={(element) => {
            page.searchElement = element;
          }}
          aria-label="Find or add a class"
          placeholder={hasClasses ? "Find or add a class" : "Name the first class"}
          autocomplete="off"
          maxLength={200}
          value={query.value}
          onInput={(event) => {
            query.value = event.currentTarget.value;
            activeIndex.value = 0;
          }}
          onKeyDown={handleKeyDown}
        />
        <kbd>/</kbd>
      </label>
      <ul>
        {options.map((option, index) => (
          <li key={option.text}>
            <Button
              page={page}
              class="option"
              isCurrent={index === activeIndex.value}
              onClick={() => closeSearch(option)}
            >
              {option.text}
            </Button>
          </li>
        ))}
        {!options.length && page.classes.names.value.map((name) => <ClassRow key={name} page={page} name={name} />)}
        {!options.length && page.classes.names.value.length < MAX_HINT_CLASS_COUNT && (
          <li class="hint">
            {hasClasses
              ? "Press a class's key to label the selected image, or / to name another class."
              : "Type what the selected image shows, and press Enter."}
          </li>
        )}
      </ul>
      <Summary page={page} />
    </aside>
  );
}

function ClassRow({ page, name }: { page: Page; name: string }) {
  return (
    <li class="class-row" style={page.classes.getColorStyle(name)}>
      <Button page={page} class="class" label={`Label as ${name}`} onClick={() => page.labelSelection(name)}>
        <kbd>{page.classes.getShortcut(name)}</kbd>
        <span class="name">{name}</span>
        <span class="count">{(page.labels.counts.value.get(name) ?? 0).toLocaleString("en")}</span>
      </Button>
      <Button
        page={page}
        class="icon"
        label={`Rename, merge or delete ${name}`}
        onClick={() => (page.dialog.value = { type: "class", className: name })}
      >
        <Icon name="edit" />
      </Button>
    </li>
  );
}

function Summary({ page }: { page: Page }) {
  const { status, saved, counts, auditCount, pendingWrites } = page.labels;
  if (!status.value) return null;
  const { model, label_path } = status.value;
  const labelCount = saved.value.size - (counts.value.get(SKIPPED) ?? 0) - auditCount.value;
  const readyText = model.predicted_counts.length ? "Model is up to date" : "A model needs two classes";
  return (
    <footer>
      <p title={label_path}>
        {formatCount(labelCount, "label")} {pendingWrites.value.length ? "saving to" : "in"}{" "}
        {label_path.split(/[\\/]/).at(-1)}
        {auditCount.value > 0 && `, and ${auditCount.value} in the audit`}
      </p>
      <p class={model.error ? "error" : "muted"}>{model.error ?? (model.is_training ? "Training…" : readyText)}</p>
    </footer>
  );
}
