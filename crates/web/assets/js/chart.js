// uPlot as a part of the page.

import { Component, createRef, h } from "../vendor/preact.js";
import uPlot from "../vendor/uplot.js";

const HEIGHT = 220;
const COLOURS = 8;
/** Lines differ by more than their colour. */
const DASHES = [[], [8, 4], [2, 3], [10, 3, 2, 3]];
const DAY_SECONDS = 86_400;

/**
 * With `isByDay`, the times are midnights in UTC, and each value is a bar.
 * @typedef {object} Plot
 * @property {string} summary What the chart shows, for those who can't see it.
 * @property {string} unit
 * @property {number | null} [most]
 * @property {boolean} [isByDay]
 * @property {{ label: string, times: number[], values: number[] }[]} lines
 */

/** @extends {Component<Plot>} */
export class Chart extends Component {
  box = createRef();
  /** @type {uPlot | undefined} */
  plot;
  drawn = "";
  sizes = new ResizeObserver(() => this.plot?.setSize({ width: this.box.current.clientWidth, height: HEIGHT }));

  componentDidMount() {
    this.sizes.observe(this.box.current);
    this.componentDidUpdate();
  }

  componentDidUpdate() {
    const wanted = JSON.stringify([this.props, this.colour("muted")]);
    if (wanted === this.drawn) return;
    this.drawn = wanted;
    this.plot?.destroy();
    const data = uPlot.join(this.props.lines.map(({ times, values }) => [times, values]));
    this.plot = new uPlot(this.options(), data, this.box.current);
  }

  componentWillUnmount() {
    this.sizes.disconnect();
    this.plot?.destroy();
  }

  /** @param {string} name */
  colour(name) {
    return getComputedStyle(this.box.current).getPropertyValue(`--${name}`);
  }

  /** @returns {uPlot.Options} */
  options() {
    const { lines, unit, most, isByDay } = this.props;
    const line = { stroke: this.colour("line"), width: 1 };
    const axis = { stroke: this.colour("muted"), grid: line, ticks: line, font: "12px system-ui, sans-serif" };
    /** @type {uPlot.Series[]} */
    const series = lines.map(({ label }, index) => {
      const stroke = this.colour(`series-${index % COLOURS}`);
      const bars = { fill: stroke, width: 0, paths: uPlot.paths.bars?.({ size: [0.7, 60] }), points: { show: false } };
      const shape = isByDay ? bars : { width: 2, dash: DASHES[index % DASHES.length] };
      return { label, stroke, value: (_, it) => (it === null ? "–" : `${Number(it.toFixed(1))}${unit}`), ...shape };
    });
    const days = [1, 2, 7, 14, 30, 61].map((it) => it * DAY_SECONDS);
    return {
      width: this.box.current.clientWidth,
      height: HEIGHT,
      tzDate: isByDay ? (seconds) => uPlot.tzDate(new Date(seconds * 1000), "Etc/UTC") : undefined,
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: {
          range: (_, first, last) =>
            isByDay ? [first - DAY_SECONDS / 2, last + DAY_SECONDS / 2] : [first, Math.max(last, first + 60)],
        },
        y: { range: (_, __, highest) => [0, most ?? (highest * 1.1 || 1)] },
      },
      axes: [
        { ...axis, grid: { show: false }, space: 80, ...(isByDay ? { incrs: days, values: "{MMM} {D}" } : {}) },
        { ...axis, size: 64, values: (_, ticks) => ticks.map((it) => `${it}${unit}`) },
      ],
      series: [isByDay ? { label: "Day", value: "{YYYY}-{MM}-{DD}" } : { label: "Time" }, ...series],
    };
  }

  render() {
    return h("div", { class: "chart", ref: this.box, role: "img", "aria-label": this.props.summary });
  }
}
