// A small bar chart of the last hour, with one bar for each minute.

import { svg } from "./dom.js";
import { number } from "./format.js";

const HEIGHT = 30;

export function chart(values, name, tone) {
  const peak = Math.max(...values);
  const bar = (value, index) => {
    if (value === 0) return null;
    const height = Math.max(2, (HEIGHT * value) / peak);
    const minutesAgo = values.length - 1 - index;
    const when = minutesAgo === 0 ? "this minute" : `${minutesAgo} min ago`;
    const tip = svg("title", {}, `${number(value)}, ${when}`);
    return svg("rect", { x: index + 0.14, y: HEIGHT - height, width: 0.72, height }, tip);
  };
  const attributes = {
    class: `chart ${tone}`,
    viewBox: `0 0 ${values.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${name} in the last hour: at most ${number(peak)} a minute`,
  };
  return svg("svg", attributes, values.map(bar));
}
