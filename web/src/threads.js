// The rows of the timeline: threads or their pools, filtered and in order. Also the names of threads in a link.
import { ACTIVITIES, RUNNING, poolOf } from "./model.js";
import { parseSearch } from "./search.js";

/**
 * @import { Model } from "./model.js"
 * @import { View } from "./view.js"
 * @typedef {{name: string, tracks: number[], isPool: boolean}} ThreadRow
 */

export const THREAD_ORDERS = [...ACTIVITIES, "unusual", "name"];
const NATURAL = new Intl.Collator("en", { numeric: true });

/**
 * @param {number[]} tracks @param {(track: number) => string} keyOf
 * @returns {Map<string, number[]>}
 */
function tracksBy(tracks, keyOf) {
  const groups = new Map();
  for (const track of tracks) {
    const key = keyOf(track);
    if (!groups.has(key)) groups.set(key, []);
    groups.get(key).push(track);
  }
  return groups;
}

/**
 * @param {Model} model @param {View} view @param {string} order
 * @param {Float64Array} longestUnusual By track.
 * @returns {ThreadRow[]}
 */
export function threadRows({ tracks, trackWeights }, view, order, longestUnusual) {
  const names = tracks.map(({ name }) => name);
  const { matches, complaint } = parseSearch(view.threadFilter, names);
  /** @param {number} track */
  const isKept = (track) => !matches || matches(names[track]) || String(tracks[track].tid) === view.threadFilter;
  const kept = complaint ? [] : [...tracks.keys()].filter(isKept);
  const groups = tracksBy(kept, (track) => (view.pools ? poolOf(tracks[track]) : String(track)));
  const rows = Array.from(groups, ([pool, members]) => {
    const isPool = members.length > 1;
    /** @param {Float64Array} weights */
    const sum = (weights) => members.reduce((sum, track) => sum + weights[track], 0);
    let rank = 0;
    if (order === "unusual") rank = members.reduce((most, track) => Math.max(most, longestUnusual[track]), 0);
    else if (order !== "name") rank = sum(trackWeights[ACTIVITIES.indexOf(order)]);
    return { name: isPool ? pool : names[members[0]], tracks: members, isPool, rank, busy: sum(trackWeights[RUNNING]) };
  });
  return rows.sort((a, b) => (order === "name" ? NATURAL.compare(a.name, b.name) : b.rank - a.rank || b.busy - a.busy));
}

/**
 * A name stands for all the threads that have it, and `name#tid` for one of those.
 * @param {Model} model @param {number[]} picked
 */
export function writeThreads({ tracks }, picked) {
  if (!picked.length) return [];
  const all = tracksBy([...tracks.keys()], (track) => tracks[track].name);
  return [...tracksBy(picked, (track) => tracks[track].name)].flatMap(([name, some]) =>
    some.length === all.get(name)?.length ? [name] : some.map((track) => `${name}#${tracks[track].tid}`),
  );
}

/**
 * Another recording has other ids, so there the name alone counts.
 * @param {Model} model @param {string[]} words
 */
export function readThreads({ tracks }, words) {
  const all = tracksBy(words.length ? [...tracks.keys()] : [], (track) => tracks[track].name);
  const picked = words.flatMap((word) => {
    const split = all.has(word) ? word.length : word.lastIndexOf("#");
    const named = all.get(word.slice(0, Math.max(0, split))) ?? [];
    const exact = named.filter((track) => String(tracks[track].tid) === word.slice(split + 1));
    return exact.length ? exact : named;
  });
  return [...new Set(picked)];
}
