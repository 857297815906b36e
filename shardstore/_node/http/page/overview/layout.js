// Lays a graph out in columns, from its sources on the left.
//
// An edge that spans columns passes each through a slot of its own, so that it never runs behind a box.
// All the edges from one module share those slots, which keeps a module with many readers to one line.

export const BOX_HEIGHT = 40;
const BOX_GAP = 10;
const LINE_HEIGHT = 2;
const COLUMN_GAP = 44;
const SWEEPS = 12;

/** Each module is `{name, inputs, width}`, after its inputs. Gives its box, and each edge's points. */
export function layOut(modules) {
  const boxes = new Map();
  const columns = [];
  const slot = (column, height, width) => {
    const made = { column, height, width, y: 0, before: new Set(), after: new Set() };
    (columns[column] ??= []).push(made);
    return made;
  };
  const edges = [];
  for (const { name, inputs, width } of modules) {
    const column = Math.max(-1, ...inputs.map((input) => boxes.get(input).column)) + 1;
    const box = Object.assign(slot(column, BOX_HEIGHT, width), { passes: [] });
    boxes.set(name, box);
    for (const input of inputs) {
      const from = boxes.get(input);
      const path = [from];
      for (let at = from.column + 1; at < column; at++)
        path.push((from.passes[at] ??= slot(at, LINE_HEIGHT, 0)));
      path.push(box);
      path.slice(1).forEach((next, at) => {
        path[at].after.add(next);
        next.before.add(path[at]);
      });
      edges.push({ from: input, to: name, path });
    }
  }
  const height = placeVertically(untangled(columns));
  let x = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((one) => one.width));
    for (const one of column) Object.assign(one, { x, width });
    x += width + COLUMN_GAP;
  }
  return { boxes, edges, width: x - COLUMN_GAP, height };
}

const mean = (slots, field) => [...slots].reduce((sum, one) => sum + one[field], 0) / slots.size;

/** Sorts each column by where its neighbours are, and keeps the order with the fewest crossings. */
function untangled(columns) {
  const rank = (column) => column.forEach((one, at) => (one.rank = (at + 0.5) / column.length));
  columns.forEach(rank);
  let best = { count: Infinity };
  for (let sweep = 0; sweep < SWEEPS; sweep++) {
    const side = sweep % 2 ? "after" : "before";
    for (const column of sweep % 2 ? [...columns].reverse() : columns) {
      for (const one of column) one.pull = one[side].size ? mean(one[side], "rank") : one.rank;
      rank(column.sort((one, other) => one.pull - other.pull));
    }
    const count = crossings(columns);
    if (count < best.count) best = { count, columns: columns.map((column) => [...column]) };
  }
  return best.columns;
}

function crossings(columns) {
  let count = 0;
  for (const column of columns) {
    const ends = column.flatMap((one) => [...one.after].map((next) => next.rank).sort((a, b) => a - b));
    ends.forEach((end, at) => (count += ends.slice(at).filter((later) => later < end).length));
  }
  return count;
}

/** Moves each slot toward its neighbours, within the height of the fullest column, which it returns. */
function placeVertically(columns) {
  const extent = (column) => column.reduce((sum, one) => sum + one.height + BOX_GAP, -BOX_GAP);
  const height = Math.max(...columns.map(extent));
  for (let sweep = 0; sweep <= 4 * SWEEPS; sweep++) {
    for (const column of columns) {
      const wishes = column.map((one) => {
        const neighbours = new Set([...one.before, ...one.after]);
        return sweep && neighbours.size ? mean(neighbours, "y") : height / 2;
      });
      settle(column, wishes, height - extent(column));
    }
  }
  return height;
}

/** Slots that would overlap move as one run, to the mean of their wishes. */
function settle(column, wishes, slack) {
  const runs = [];
  let top = 0;
  column.forEach((one, at) => {
    one.y = top + one.height / 2;
    top += one.height + BOX_GAP;
    let run = { slots: [one], sum: wishes[at] - one.y };
    while (runs.length && runs.at(-1).sum / runs.at(-1).slots.length > run.sum / run.slots.length) {
      const above = runs.pop();
      run = { slots: [...above.slots, ...run.slots], sum: above.sum + run.sum };
    }
    runs.push(run);
  });
  for (const { slots, sum } of runs)
    for (const one of slots) one.y += Math.min(slack, Math.max(0, sum / slots.length));
}
