// The shapes of a chart. Each point has `x` and `ys` in pixels; `ys` is null where there is no value.

import { svg } from "../core/dom.js";

const present = (points) => points.filter((point) => point.ys);
const widthOf = (frame) => Math.max(1, Math.min(24, 0.7 * frame.unit));

export const MARKS = {
  bars(points, frame) {
    const width = widthOf(frame);
    return present(points).map(({ x, ys: [y], isRead }) => {
      const size = { width, height: Math.max(1, Math.abs(y - frame.zero)), rx: 1 };
      return svg("rect.column", {
        class: isRead && "read",
        x: x - width / 2,
        y: Math.min(y, frame.zero),
        ...size,
      });
    });
  },

  candles(points, frame) {
    const width = widthOf(frame);
    return present(points).map(({ x, ys: [open, high, low, close] }) =>
      svg(
        "g.candle",
        { class: close <= open ? "up" : "down" },
        svg("line", { x1: x, x2: x, y1: high, y2: low }),
        svg("rect", {
          x: x - width / 2,
          y: Math.min(open, close),
          width,
          height: Math.max(1, Math.abs(open - close)),
        }),
      ),
    );
  },

  line(points) {
    const dots = present(points).map(({ x, ys: [y] }) => svg("circle.dot", { cx: x, cy: y, r: 2 }));
    return [
      svg("polyline.line", {
        points: present(points)
          .map(({ x, ys: [y] }) => `${x},${y}`)
          .join(" "),
      }),
      dots,
    ];
  },

  /** A value holds until the next point, and a delete leaves a gap. */
  steps(points, frame) {
    const runs = points.map(({ x, ys }, at) => {
      const end = points[at + 1]?.x ?? frame.right;
      return (
        ys && {
          line: `${points[at - 1]?.ys ? "L" : "M"}${x},${ys[0]}H${end}`,
          area: `M${x},${frame.bottom}V${ys[0]}H${end}V${frame.bottom}Z`,
        }
      );
    });
    const path = (part) => runs.map((run) => run?.[part] ?? "").join("");
    return [svg("path.area", { d: path("area") }), svg("path.line", { d: path("line") })];
  },
};
