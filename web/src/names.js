// Shortens Rust and C++ names so that the function itself stays readable.

const OPERATOR = /operator\s*(?:\(\)|\[\]|<=>|->\*?|<<=?|>>=?|[<>]=?)/y;

/**
 * The operator that starts at that place, whose `<`, `>` or `(` is no bracket. It is empty if there is none.
 * @param {string} name @param {number} at
 */
function operatorAt(name, at) {
  if (name.startsWith("->", at)) return "->";
  if (name[at] !== "o") return "";
  OPERATOR.lastIndex = at;
  return OPERATOR.exec(name)?.[0] ?? "";
}

/**
 * A name's path, without type arguments or parameters: `<a::B<T> as C>::d::<E>` gives `a`, `B` and `d`.
 * @param {string} name
 */
export function pathOf(name) {
  const path = [""];
  /** The open brackets, and for each whether its contents are dropped. @type {boolean[]} */
  const open = [];
  let dropping = 0;
  name = name.replaceAll("(anonymous namespace)::", "");
  for (let at = 0; at < name.length; at++) {
    const last = path.length - 1;
    const letter = name[at];
    const word = operatorAt(name, at);
    if (word) {
      if (!dropping) path[last] += word;
      at += word.length - 1;
    } else if (letter === "<" || letter === "(") {
      // What opens a name is the type that the function belongs to, or in Go its receiver.
      const opensOwnType = letter === "<" && last === 0 && path[0] === "";
      const opensReceiver = letter === "(" && (at === 0 || ".&".includes(name[at - 1]));
      const drops = dropping > 0 || !(opensOwnType || opensReceiver);
      open.push(drops);
      if (drops) dropping++;
      else if (letter === "(") path[last] += letter;
    } else if ((letter === ">" || letter === ")") && open.length) {
      if (open.pop()) dropping--;
      else if (letter === ")") path[last] += letter;
    } else if (dropping) {
      continue;
    } else if (open.length && name.startsWith(" as ", at)) {
      open[open.length - 1] = true;
      dropping++;
    } else if (name.startsWith("::", at)) {
      if (path[last]) path.push("");
      at++;
    } else {
      path[last] += letter;
    }
  }
  const parts = path.map((part) => part.replace(/ const$/, "").trim()).filter(Boolean);
  // A closure has no name but that of the function around it.
  const named = parts.findLastIndex((part) => !part.startsWith("{"));
  if (named >= 0) parts.push(parts.splice(named).join("::"));
  // Without `::` there is no path, and what was dropped may be all that tells two names apart.
  return parts.length && !dropping && name.includes("::") && !name.startsWith("[") ? parts : [name];
}

/** @type {Map<string, string[]>} */
const knownPaths = new Map();

/** @param {string} name */
export function cachedPathOf(name) {
  const path = knownPaths.get(name) ?? pathOf(name);
  knownPaths.set(name, path);
  return path;
}

/** @type {Map<string, string>} */
const shortNames = new Map();

/**
 * A name without its type arguments and parameters.
 * @param {string} name
 */
export function shortNameOf(name) {
  let short = shortNames.get(name);
  if (short === undefined) {
    short = /[<(]/.test(name) ? cachedPathOf(name).join("::") : name;
    shortNames.set(name, short);
  }
  return short;
}

/**
 * As much of a name as fits, giving up first the arguments and then the outer modules.
 * @param {string} name @param {number} room
 */
export function fitName(name, room) {
  if (name.length <= room) return name;
  const path = cachedPathOf(name);
  let text = path[path.length - 1];
  if (text.length > room) return `${text.slice(0, Math.max(0, room - 1))}…`;
  // `run` or `next` alone says little, so part of the type's name is better than none.
  const owner = path[path.length - 2] ?? "";
  const spare = room - text.length - 3;
  if (spare >= 3 && owner.length > spare + 1) return `${owner.slice(0, spare)}…::${text}`;
  for (let at = path.length - 2; at >= 0 && path[at].length + 2 + text.length <= room; at--) {
    text = `${path[at]}::${text}`;
  }
  return text;
}
