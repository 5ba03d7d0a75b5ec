import { useLayoutEffect, useRef } from "preact/hooks";
import type { Page } from "../state/page";
import { GAP, listIndices } from "../state/viewport";
import { LabeledView } from "../views/labeled";
import { ReviewView } from "../views/review";
import { SearchView } from "../views/search";
import type { View } from "../views/view";
import { Button } from "./Button";
import { Notice } from "./Notice";
import { Tile } from "./Tile";

/** A virtualized grid: only the tiles near the viewport are in the DOM. */
export function Grid({ page, view, takesFocus }: { page: Page; view: View; takesFocus: boolean }) {
  const elementRef = useRef<HTMLDivElement>(null);
  const { viewport } = view;
  const items = view.items.value;
  const tileCount = items.length + view.placeholderCount.value;
  const scrollTop = viewport.scrollTop.value;
  const { start, stop } = viewport.getRenderedRange();
  const indices = listIndices({ start, stop: Math.min(stop, tileCount) });

  useLayoutEffect(() => {
    const element = elementRef.current as HTMLDivElement;
    const measureElement = () => {
      if (!element.clientWidth) return; // A notebook hides cells that are out of view.
      viewport.width.value = element.clientWidth;
      viewport.height.value = element.clientHeight;
    };
    const observer = new ResizeObserver(measureElement);
    observer.observe(element);
    measureElement();
    page.gridElement = element;
    if (takesFocus) page.focusGrid();
    view.open();
    return () => observer.disconnect();
  }, [view]);

  useLayoutEffect(() => {
    const element = elementRef.current as HTMLDivElement;
    if (element.scrollTop === scrollTop) return;
    element.scrollTop = scrollTop;
    viewport.scrollTop.value = element.scrollTop; // The browser clamps it.
  }, [scrollTop, tileCount]);

  useLayoutEffect(
    () => page.thumbnails.requestImages(items.slice(start, stop).map(({ id }) => id)),
    [items, start, stop],
  );

  return (
    <div class="grid-frame">
      <div
        ref={elementRef}
        class="grid"
        role="listbox"
        tabIndex={0}
        aria-label={view.title}
        aria-multiselectable
        aria-busy={view.isLoading.value}
        aria-activedescendant={`tile-${view.selection.cursor.value}`}
        onScroll={(event) => (viewport.scrollTop.value = event.currentTarget.scrollTop)}
      >
        <div class="tiles" style={{ height: `${viewport.getTop(tileCount + viewport.columnCount.value - 1) + GAP}px` }}>
          {indices.map((index) => (
            <Tile key={items[index]?.id ?? index} page={page} view={view} index={index} />
          ))}
        </div>
      </div>
      <GridNotice page={page} view={view} isEmpty={tileCount === 0} />
    </div>
  );
}

function GridNotice({ page, view, isEmpty }: { page: Page; view: View; isEmpty: boolean }) {
  if (view.error.value && !view.isLoading.value) {
    return (
      <Notice title="No images to show yet">
        {view.error.value}{" "}
        <Button page={page} class="link" onClick={() => view.open()}>
          Try again
        </Button>
      </Notice>
    );
  }
  if (!isEmpty) return null;
  if (view.isLoading.value) return <Notice title="Loading" isBusy />;
  if (view instanceof LabeledView) return <Notice title="No images here">Try another choice in the list above.</Notice>;
  if (view instanceof ReviewView && view.className.value === null) {
    return <Notice title="No predictions yet">Label images of at least two classes first.</Notice>;
  }
  if (view instanceof SearchView && view.className.value === null) {
    return <Notice title="Find a rare class">Choose a class above. One labelled image of it is enough.</Notice>;
  }
  return <Notice title="Nothing left to label here">Every image is labelled or skipped.</Notice>;
}
