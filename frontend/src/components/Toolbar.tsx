import type { ComponentChildren } from "preact";
import { SKIPPED } from "../protocol";
import type { Page } from "../state/page";
import { AuditView } from "../views/audit";
import { LabeledView, type LabelFilter } from "../views/labeled";
import { ReviewView } from "../views/review";
import { SearchView } from "../views/search";
import { Button, Icon } from "./Button";

export function Toolbar({ page }: { page: Page }) {
  const view = page.view.value;
  return (
    <div class="toolbar">
      {view instanceof ReviewView ? (
        <ReviewControls page={page} view={view} />
      ) : view instanceof LabeledView ? (
        <LabeledControls page={page} view={view} />
      ) : view instanceof SearchView ? (
        <SearchControls page={page} view={view} />
      ) : view instanceof AuditView ? (
        <AuditControls page={page} />
      ) : (
        <span class="muted advice">
          {page.labels.status.value?.model.advice ??
            "These images teach the model most. About four labels for each class is a good start."}
        </span>
      )}
      <span class="spacer" />
      <Button
        page={page}
        class="icon"
        label="Stretch contrast"
        isCurrent={page.thumbnails.isEnhanced.value}
        onClick={() => page.thumbnails.toggleEnhancement()}
      >
        <Icon name="contrast" />
      </Button>
      <Button page={page} class="icon" label="Smaller tiles" onClick={() => page.scaleTiles(0.8)}>
        <Icon name="smaller" />
      </Button>
      <Button page={page} class="icon" label="Larger tiles" onClick={() => page.scaleTiles(1.25)}>
        <Icon name="larger" />
      </Button>
    </div>
  );
}

interface SelectProps {
  page: Page;
  label: string;
  value: string;
  onChange: (value: string) => void;
  children: ComponentChildren;
}

function Select({ page, label, value, onChange, children }: SelectProps) {
  const handleChange = (event: Event) => {
    onChange((event.currentTarget as HTMLSelectElement).value);
    page.focusGrid();
  };
  return (
    <select aria-label={label} value={value} onChange={handleChange}>
      {children}
    </select>
  );
}

function ReviewControls({ page, view }: { page: Page; view: ReviewView }) {
  if (view.className.value === null) return null;
  const changeOrder = (order: string) => {
    view.isAscending.value = order === "ascending";
    view.open();
  };
  return (
    <>
      <span class="muted">Predicted as</span>
      <Select
        page={page}
        label="Predicted class"
        value={view.className.value}
        onChange={(name) => view.showClass(name)}
      >
        {[...view.predictedCounts.value].map(([name, count]) => (
          <option key={name} value={name}>
            {name} ({count.toLocaleString("en")})
          </option>
        ))}
      </Select>
      <Select
        page={page}
        label="Order"
        value={view.isAscending.value ? "ascending" : "descending"}
        onChange={changeOrder}
      >
        <option value="descending">Most confident first</option>
        <option value="ascending">Least confident first</option>
      </Select>
      {view.isOutdated.value && (
        <Button page={page} class="link" onClick={() => view.open()}>
          Use the newer model
        </Button>
      )}
    </>
  );
}

function SearchControls({ page, view }: { page: Page; view: SearchView }) {
  const names = page.classes.names.value.filter((name) => page.labels.counts.value.has(name));
  return (
    <>
      <Select
        page={page}
        label="Class to find"
        value={view.className.value ?? ""}
        onChange={(name) => view.searchClass(name)}
      >
        <option value="" disabled>
          Find more of…
        </option>
        {names.map((name) => (
          <option key={name} value={name}>
            {name}
          </option>
        ))}
      </Select>
      <span class="muted">Label the matches, and label or skip the rest. Each round learns from the last.</span>
    </>
  );
}

function AuditControls({ page }: { page: Page }) {
  const auditCount = page.labels.auditCount.value;
  return (
    <>
      <Button page={page} disabled={!auditCount} onClick={() => (page.dialog.value = { type: "report" })}>
        Show estimates
      </Button>
      <span class="muted">
        A random sample, to measure accuracy and class proportions. Label about 100, skipping none.
      </span>
    </>
  );
}

function LabeledControls({ page, view }: { page: Page; view: LabeledView }) {
  const counts = page.labels.counts.value;
  const changeFilter = (filter: string) => {
    view.filter.value = filter as LabelFilter;
    view.open();
  };
  const mistakeCount = view.listLikelyMistakes().length;
  return (
    <>
      <Select page={page} label="Show" value={view.filter.value} onChange={changeFilter}>
        <option value="all">All classes</option>
        <option value="mistakes">Likely mistakes ({mistakeCount})</option>
        <option value="skipped">Skipped ({counts.get(SKIPPED) ?? 0})</option>
        {page.classes.names.value.map((name) => (
          <option key={name} value={`class:${name}`}>
            {name} ({counts.get(name) ?? 0})
          </option>
        ))}
      </Select>
      {mistakeCount > 0 && view.filter.value !== "mistakes" && (
        <Button page={page} class="link" onClick={() => changeFilter("mistakes")}>
          Check {mistakeCount} that may be wrong
        </Button>
      )}
    </>
  );
}
