// Prefix trees in typed arrays, and the sorting and searching that go with them.

/**
 * @typedef {object} Tree Nodes in preorder, so that a subtree is a range of numbers. Node 0 is the root.
 * @property {Int32Array} parent
 * @property {Int32Array} frame
 * @property {Int32Array} end One past each node's last descendant.
 */

export class TreeBuilder {
  size = 1;
  /** How many nodes are in `slots`. */
  #hashed = 0;

  /** @param {number} [expected] How many nodes it will have. That spares it most of its growing. */
  constructor(expected = 0) {
    const room = expected + 1024;
    this.parent = new Int32Array(room);
    this.frame = new Int32Array(room);
    /** Most nodes have one child at most, which then needs no look-up. */
    this.firstChild = new Int32Array(room);
    /** An open hash table of the other children, never full. A Map is far slower with millions of keys. */
    this.slots = new Int32Array(2 ** Math.floor(Math.log2(room)));
  }

  /** @param {number} parent @param {number} frame */
  #slot(parent, frame) {
    const mask = this.slots.length - 1;
    const hash = Math.imul(Math.imul(parent, 0x9e3779b1) ^ frame, 0x85ebca6b);
    for (let slot = (hash ^ (hash >>> 15)) & mask; ; slot = (slot + 1) & mask) {
      const node = this.slots[slot];
      if (node === 0 || (this.parent[node] === parent && this.frame[node] === frame)) return slot;
    }
  }

  #growNodes() {
    for (const column of /** @type {const} */ (["parent", "frame", "firstChild"])) {
      const longer = new Int32Array(2 * this.size);
      longer.set(this[column]);
      this[column] = longer;
    }
  }

  #growSlots() {
    const { parent, frame, slots } = this;
    this.slots = new Int32Array(4 * slots.length);
    for (const node of slots) if (node) this.slots[this.#slot(parent[node], frame[node])] = node;
  }

  /** @param {number} parent @param {number} frame */
  #add(parent, frame) {
    this.parent[this.size] = parent;
    this.frame[this.size] = frame;
    return this.size++;
  }

  /** @param {number} parent @param {number} frame */
  child(parent, frame) {
    if (this.size === this.parent.length) this.#growNodes();
    const first = (this.firstChild[parent] ||= this.#add(parent, frame));
    if (this.frame[first] === frame) return first;
    if (4 * this.#hashed >= 3 * this.slots.length) this.#growSlots();
    const slot = this.#slot(parent, frame);
    if (this.slots[slot] === 0) {
      this.slots[slot] = this.#add(parent, frame);
      this.#hashed++;
    }
    return this.slots[slot];
  }

  /**
   * @param {Int32Array} nodes Results of `child`, which get their numbers in the finished tree.
   * @returns {Tree}
   */
  finish(nodes) {
    const { parent, frame, size } = this;
    const extent = new Int32Array(size).fill(1);
    for (let node = size - 1; node > 0; node--) extent[parent[node]] += extent[node];
    const tree = { parent: new Int32Array(size), frame: new Int32Array(size), end: new Int32Array(size) };
    const place = new Int32Array(size);
    // A node's `end` is where its next child goes, until the last child has its place.
    tree.end[0] = 1;
    for (let node = 1; node < size; node++) {
      const above = place[parent[node]];
      const at = tree.end[above];
      place[node] = at;
      tree.end[above] += extent[node];
      tree.parent[at] = above;
      tree.frame[at] = frame[node];
      tree.end[at] = at + 1;
    }
    for (let at = 0; at < nodes.length; at++) nodes[at] = place[nodes[at]];
    return tree;
  }
}

/**
 * A stable counting sort of the indices of `keys`. Those with key `k` come to lie from `starts[k]` to `starts[k + 1]`.
 * @param {Int32Array} keys @param {number} limit Above every key. @param {Int32Array} [earlier] The order of ties.
 */
export function sortByKey(keys, limit, earlier) {
  // The counts are put two places late. Summing them and then placing the indices each move them one place forward.
  const starts = new Int32Array(limit + 2);
  for (let at = 0; at < keys.length; at++) starts[keys[at] + 2]++;
  for (let key = 2; key < starts.length; key++) starts[key] += starts[key - 1];
  const order = new Int32Array(keys.length);
  for (let at = 0; at < keys.length; at++) {
    const index = earlier ? earlier[at] : at;
    const next = keys[index] + 1;
    order[starts[next]] = index;
    starts[next]++;
  }
  return { order, starts };
}

/** @param {Int32Array} column @param {Int32Array} rows */
export function gather(column, rows) {
  const values = new Int32Array(rows.length);
  for (let at = 0; at < rows.length; at++) values[at] = column[rows[at]];
  return values;
}

/**
 * The first place from `from` to `to` whose key is at least `key`.
 * @param {Int32Array} keys @param {number} from @param {number} to @param {number} key
 */
export function lowerBound(keys, from, to, key) {
  while (from < to) {
    const middle = (from + to) >>> 1;
    if (keys[middle] < key) from = middle + 1;
    else to = middle;
  }
  return from;
}
