// The waterfall keeps only the rows near the screen, and zooms by two CSS variables.

const ROW_HEIGHT = 26;
const ROWS_AHEAD = 24;
const SHORTEST_SPAN_MS = 0.05;

class Waterfall {
  selected = null;
  #chunks = new Map();
  #zoomed = null;
  /** For the index of each folded row, how many rows it hides. */
  #folds = new Map();
  /** The indexes of the rows that no fold hides, in order. */
  #lines = [];
  /** Of a live run, on the clock of `performance.now`. */
  #startedAt = NaN;

  /** `load` gives the fragment for a part's name. */
  constructor(element, load) {
    this.element = element;
    this.load = load;
    this.scroller = one(".scroller", element);
    this.ruler = one(".ruler", element);
    this.rows = one("#rows", element);
    this.reset(this.rows);
    this.scroller.addEventListener("scroll", () => this.fill(), { passive: true });
    new ResizeObserver(() => (this.fill(), this.#drawRuler())).observe(this.scroller);
    this.element.addEventListener("wheel", (event) => this.#wheel(event), { passive: false });
    this.ruler.addEventListener("pointerdown", (event) => this.#brush(event));
    this.ruler.addEventListener("dblclick", () => this.zoom("all"));
    setInterval(() => this.#tick(), 500);
  }

  /** Take the size and the chunks from a page's `#rows`. Rows on the screen stay until they are replaced. */
  reset(rows) {
    const { scrollTop, scrollHeight, clientHeight } = this.scroller;
    const follows = scrollTop > 0 && scrollTop + clientHeight >= scrollHeight - ROW_HEIGHT;
    // New rows move the indexes that folds are kept by.
    if (this.size !== Number(rows.dataset.size)) this.#folds.clear();
    this.size = Number(rows.dataset.size);
    this.chunkSize = Number(rows.dataset.chunkSize);
    this.totalMs = Number(rows.dataset.totalMs) || 1;
    this.#layOut();
    this.element.style.setProperty("--digits", `${Math.max(38, 16 + 8 * String(this.size).length)}px`);
    this.#chunks.clear();
    for (const { dataset, children } of all(".chunk", rows)) {
      this.#chunks.set(Number(dataset.chunk), this.#place(Number(dataset.chunk), [...children]));
    }
    if (follows) this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#show(this.#zoomed);
    this.#startedAt = performance.now() - rows.dataset.elapsedMs;
    this.#tick();
  }

  /** A step that hangs writes no event, so its bar and its time grow here. */
  #tick() {
    if (Number.isNaN(this.#startedAt)) return;
    const clock = (ms) => (ms < 60_000 ? `${(ms / 1000).toFixed(1)}s` : `${Math.floor(ms / 60_000)}m ${Math.floor(ms / 1000) % 60}s`);
    this.totalMs = Math.max(this.totalMs, performance.now() - this.#startedAt);
    for (const row of all('.is-live[data-start], [data-index="0"]', this.rows)) {
      const ms = this.totalMs - row.dataset.start;
      row.style.setProperty("--length", ms);
      one(".time", row).textContent = clock(ms);
    }
    one("#elapsed").textContent = clock(this.totalMs);
    this.#show(this.#zoomed);
  }

  fill() {
    const { scrollTop, clientHeight } = this.scroller;
    const chunksWithin = (margin) => {
      const lines = this.#lines.slice(Math.max(scrollTop / ROW_HEIGHT - margin, 0), (scrollTop + clientHeight) / ROW_HEIGHT + margin);
      return new Set(lines.map((index) => Math.floor(index / this.chunkSize)));
    };
    const near = chunksWithin(2 * ROWS_AHEAD);
    for (const number of this.#chunks.keys()) if (!near.has(number)) this.#chunks.delete(number);
    for (const chunk of [...this.rows.children]) if (!near.has(Number(chunk.dataset.chunk))) chunk.remove();
    for (const number of chunksWithin(ROWS_AHEAD)) this.#chunk(number);
  }

  /** Hide or show the rows inside one. By default, whichever it does not do now. */
  fold(index, hide = !this.#folds.has(index)) {
    const inside = Number(this.#row(index)?.dataset.inside);
    if (!inside) return;
    if (hide) this.#folds.set(index, inside);
    else this.#folds.delete(index);
    this.#layOut();
    this.fill();
  }

  select(index) {
    this.selected = index;
    one("[aria-current]", this.rows)?.removeAttribute("aria-current");
    if (index === null) return;
    this.#row(index)?.setAttribute("aria-current", "true");
    const around = [...this.#folds].filter(([outer, inside]) => outer < index && index <= outer + inside);
    for (const [outer] of around) this.#folds.delete(outer);
    if (around.length) this.#layOut();
    const top = this.#lineOf(index) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    const nearest = Math.min(top - ROW_HEIGHT, Math.max(scrollTop, top + 2 * ROW_HEIGHT - clientHeight));
    this.scroller.scrollTop = Math.abs(nearest - scrollTop) > 4 * ROW_HEIGHT ? top - clientHeight / 3 : nearest;
    this.fill();
  }

  /** The next row up or down that has a pane of its own. */
  async neighbour(by) {
    const first = this.selected === null ? 0 : by > 0 ? this.#lineOf(this.selected + 1) : this.#lineOf(this.selected) - 1;
    for (let line = first; line in this.#lines; line += by) {
      const index = this.#lines[line];
      await this.#chunk(Math.floor(index / this.chunkSize));
      const row = this.#row(index);
      if (!row || row.matches(".llm, .tool") || !row.href.includes("step=")) return row;
    }
  }

  zoom(how, around = 0.5) {
    const [from, span] = this.#zoomed ?? [0, this.totalMs];
    const factor = { in: 0.5, out: 2, all: Infinity }[how] ?? how;
    const wanted = Math.min(Math.max(span * factor, SHORTEST_SPAN_MS), this.totalMs);
    this.#show([from + (span - wanted) * around, wanted]);
  }

  zoomToSelection() {
    const { start, length } = this.#row(this.selected)?.dataset ?? {};
    if (start) this.#show([start - length * 0.05, length * 1.1]);
  }

  /** Where the selected row starts, as a share of the view, so that zooming keeps it in sight. */
  get focus() {
    const [from, span] = this.#zoomed ?? [0, this.totalMs];
    const share = (this.#row(this.selected)?.dataset.start - from) / span;
    return share >= 0 && share <= 1 ? share : 0.5;
  }

  #row(index) {
    return one(`[data-index="${index}"]`, this.rows);
  }

  /** How many rows are shown above the one with this index. */
  #lineOf(index) {
    return this.#folds.size ? this.#lines.findLastIndex((shown) => shown < index) + 1 : index;
  }

  #layOut() {
    this.#lines = [];
    for (let index = 0; index < this.size; index += 1 + (this.#folds.get(index) ?? 0)) this.#lines.push(index);
    this.rows.style.height = `${this.#lines.length * ROW_HEIGHT}px`;
    for (const chunk of this.rows.children) this.#position(chunk);
  }

  #position(chunk) {
    let line = this.#lineOf(chunk.dataset.chunk * this.chunkSize);
    chunk.style.top = `${line * ROW_HEIGHT}px`;
    for (const row of chunk.children) {
      const index = Number(row.dataset.index);
      row.hidden = this.#lines[line] !== index;
      if (!row.hidden) line++;
      if (row.dataset.inside) row.ariaExpanded = String(!this.#folds.has(index));
    }
  }

  #chunk(number) {
    if (!this.#chunks.has(number)) {
      const loading = this.load(`rows?chunk=${number}`).then((rows) => {
        if (this.#chunks.get(number) !== loading) return;
        if (rows) this.#place(number, [...rows.children]);
        else this.#chunks.delete(number);
      });
      this.#chunks.set(number, loading);
    }
    return this.#chunks.get(number);
  }

  #place(number, rows) {
    const chunk = Object.assign(document.createElement("div"), { className: "chunk" });
    chunk.dataset.chunk = number;
    for (const row of rows) {
      for (const name of ["depth", "start", "length", "first"]) {
        if (name in row.dataset) row.style.setProperty(`--${name}`, row.dataset[name]);
      }
      if (Number(row.dataset.index) === this.selected) row.setAttribute("aria-current", "true");
    }
    chunk.append(...rows);
    this.#position(chunk);
    one(`[data-chunk="${number}"]`, this.rows)?.remove();
    const next = [...this.rows.children].find((other) => Number(other.dataset.chunk) > number);
    this.rows.insertBefore(chunk, next ?? null);
  }

  /** Show a start and a span in milliseconds, or with `null` the whole run, however it grows. */
  #show(view) {
    const span = Math.min(Math.max(view?.[1] ?? Infinity, SHORTEST_SPAN_MS), this.totalMs);
    const from = Math.min(Math.max(view?.[0] ?? 0, 0), this.totalMs - span);
    this.#zoomed = span < this.totalMs ? [from, span] : null;
    this.element.style.setProperty("--from", from);
    this.element.style.setProperty("--span", span);
    this.#drawRuler();
  }

  #drawRuler() {
    const [from, span] = this.#zoomed ?? [0, this.totalMs];
    const width = this.ruler.clientWidth;
    if (!width) return;
    const [unit, name] = span > 10_800_000 ? [3_600_000, "h"] : span > 300_000 ? [60_000, "m"] : from + span > 900 ? [1000, "s"] : [1, "ms"];
    const rough = ((span / unit) * 44) / width;
    const power = 10 ** Math.floor(Math.log10(rough));
    const step = [1, 2, 5, 10].map((size) => size * power).find((size) => size >= rough);
    const ticks = [];
    for (let at = Math.ceil(from / unit / step) * step; ticks.length < 30; at += step) {
      const left = ((at * unit - from) / span) * width * 0.985;
      if (left > width - 34) break;
      const tick = document.createElement("span");
      tick.textContent = at ? Number(at.toPrecision(10)) + name : "0";
      tick.style.left = `${left}px`;
      ticks.push(tick);
    }
    this.ruler.replaceChildren(...ticks);
  }

  #shareAt(event) {
    const { left, width } = this.ruler.getBoundingClientRect();
    return Math.min(Math.max((event.clientX - left) / width, 0), 1);
  }

  #wheel(event) {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey) {
      this.zoom(Math.exp(event.deltaY / 200), this.#shareAt(event));
    } else if (this.#zoomed && (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))) {
      const [from, span] = this.#zoomed;
      this.#show([from + (sideways / this.ruler.clientWidth) * span, span]);
    } else {
      return;
    }
    event.preventDefault();
  }

  #brush(down) {
    const { ruler } = this;
    const ends = (event) => [this.#shareAt(down), this.#shareAt(event)].sort((a, b) => a - b);
    ruler.setPointerCapture(down.pointerId);
    ruler.onpointermove = (event) => {
      const [left, right] = ends(event);
      ruler.style.setProperty("--brush-from", `${left * 100}%`);
      ruler.style.setProperty("--brush-width", `${(right - left) * 100}%`);
    };
    ruler.onpointerup = (event) => {
      const [left, right] = ends(event);
      const [from, span] = this.#zoomed ?? [0, this.totalMs];
      ruler.onpointermove = ruler.onpointerup = null;
      ruler.style.removeProperty("--brush-width");
      if (right - left > 0.01) this.#show([from + left * span, (right - left) * span]);
    };
  }
}
