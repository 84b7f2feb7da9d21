// Unpacks the profile that src/format/html/payload.rs put in the page.

/**
 * @typedef {object} SeriesHead What is known of the samples of one event.
 * @property {string} event No other series has the same.
 * @property {string} noun The event without its modifiers.
 * @property {"nanoseconds" | "events" | "samples" | "bytes" | "unknown"} unit
 * @property {boolean} isLevel Its weights are what lives at a moment.
 * @property {number} samples
 * @property {boolean} countSamples
 * @property {number} sampleWorth The weight that counts as a sample; 1 when not known.
 * @property {number} period
 * @property {number} frequency
 * @property {string | null} unsampled The share of the CPU time that is in no sample, by cause.
 * @property {[string, string][]} notices What is wrong, and more on it.
 * @property {boolean} isPath It is no event's, but the critical path of an instance.
 */

/**
 * @typedef {object} Instance One run of a span. Its times are in nanoseconds.
 * @property {string | null} value
 * @property {number} start
 * @property {number} duration
 * @property {number | null} tid A future has none.
 * @property {number | null} series That of its critical path.
 * @typedef {{name: string, count: number, median: number, p99: number, slowest: Instance[]}} SpanInstances
 */

/**
 * @typedef {{text: string, detail: string, points: number, isCertain: boolean}} Change As the table of `diff` has it.
 * @typedef {{name: string, self: Change, total: Change, hasFailed: boolean}} Verdict
 * @typedef {{notes: string[], hasFailed: boolean, functions: Verdict[]}} Comparison Its functions are ranked.
 */

/**
 * @typedef {{place: string, text: string, inlined: string[]}} SourceLine
 * @typedef {{address: string, text: string, isJumpTarget: boolean, source: SourceLine | null, locations: number[]}}
 *   Instruction It has a source line if that differs from the one before.
 * @typedef {{host: string | null, lack: string | null, rows: Instruction[]}} CodeBlock
 * @typedef {{name: number, warnings: string[], blocks: CodeBlock[]}} Listing
 */

/**
 * @typedef {object} Head The part of the profile that is JSON.
 * @property {string} title
 * @property {string} target
 * @property {string} host
 * @property {number} startUnix In nanoseconds; 0 when not known.
 * @property {number} duration In nanoseconds; 0 when samples have no times.
 * @property {string} groupBy
 * @property {string | null} indexLink
 * @property {Comparison | null} comparison With one, the two series are the sides of a diff.
 * @property {Listing[]} code
 * @property {SpanInstances[]} instances
 * @property {{series: number, resident: [number, number][]} | null} heap The live series, and times with their bytes.
 * @property {[string, string][]} warnings The notices that hold for every series.
 * @property {SeriesHead[]} series The page opens with the first.
 * @property {string[]} functions
 * @property {string[]} files
 * @property {{name: string, isKernel: boolean}[]} modules
 * @property {{name: string, process: string, pid: number, tid: number, roots: Record<string, string | null>}[]} threads
 * @property {{name: string, parent: number}[]} spans
 * @typedef {ReturnType<typeof readPayload>} Payload
 * @typedef {Payload["series"][number]} Series
 */

/** Reads columns of LEB128 numbers, each behind its length. */
class Reader {
  /** @param {Uint8Array} bytes */
  constructor(bytes) {
    this.bytes = bytes;
    this.at = 0;
  }

  number() {
    let byte = this.bytes[this.at++];
    let number = byte & 127;
    for (let scale = 128; byte > 127; scale *= 128) {
      byte = this.bytes[this.at++];
      number += (byte & 127) * scale;
    }
    return number;
  }

  text() {
    const length = this.number();
    this.at += length;
    return new TextDecoder().decode(this.bytes.subarray(this.at - length, this.at));
  }

  /** These are most of a large profile, and fit in 31 bits, so they have a quicker loop of their own. */
  ids() {
    const column = new Int32Array(this.number());
    const { bytes } = this;
    let { at } = this;
    for (let row = 0; row < column.length; row++) {
      let byte = bytes[at++];
      let id = byte & 127;
      for (let shift = 7; byte > 127; shift += 7) {
        byte = bytes[at++];
        id |= (byte & 127) << shift;
      }
      column[row] = id;
    }
    this.at = at;
    return column;
  }

  amounts() {
    const column = new Float64Array(this.number());
    for (let row = 0; row < column.length; row++) column[row] = this.number();
    return column;
  }
}

/**
 * Adds up a column of differences, in which 0, 1, 2, 3… stand for 0, -1, 1, -2…
 * @template {Int32Array | Float64Array} Column @param {Column} column @param {number} unit
 */
function fromSteps(column, unit) {
  let sum = 0;
  for (let row = 0; row < column.length; row++) {
    const half = Math.floor(column[row] / 2);
    sum += 2 * half === column[row] ? half : -half - 1;
    column[row] = sum * unit;
  }
  return column;
}

/** @param {Reader} reader */
function readEntries(reader) {
  const NANOSECONDS_IN_A_MICROSECOND = 1000;
  const time = fromSteps(reader.amounts(), NANOSECONDS_IN_A_MICROSECOND);
  // 0 stands for the next trace that has not turned up yet, and any other is its number and one.
  const trace = reader.ids();
  let nextNew = 0;
  for (let entry = 0; entry < trace.length; entry++) {
    trace[entry] = trace[entry] ? trace[entry] - 1 : nextNew;
    nextNew = Math.max(nextNew, trace[entry] + 1);
  }
  return { time, trace, weight: reader.amounts(), count: reader.ids() };
}

/** @param {Uint8Array} bytes */
function readPayload(bytes) {
  const reader = new Reader(bytes);
  const head = /** @type {Head} */ (JSON.parse(reader.text()));
  const payload = {
    head,
    locations: { module: reader.ids(), named: reader.ids(), frameCount: reader.ids() },
    /** The frames of each location in turn, outermost first. */
    sites: { name: reader.ids(), file: reader.ids(), line: reader.ids(), role: reader.ids() },
    stacks: { caller: reader.ids(), location: reader.ids() },
    traces: {
      thread: reader.ids(),
      span: reader.ids(),
      stack: fromSteps(reader.ids(), 1),
      state: reader.ids(),
      cut: reader.ids(),
      /** 1 for a wait whose stack is that of a similar wait. */
      borrowed: reader.ids(),
      /** 1 for a wait during which records were lost. */
      uncertain: reader.ids(),
      /** For a wait on a critical path, what it was for; else 0. */
      ending: reader.ids(),
    },
    series: head.series.map((series) => ({
      ...series,
      entries: readEntries(reader),
      /** The live heap is its entries less these. */
      frees: /** @type {ReturnType<typeof readEntries> | null} */ (null),
    })),
  };
  if (head.heap) payload.series[head.heap.series].frees = readEntries(reader);
  // A caller is stored as its distance from the stack.
  const { caller } = payload.stacks;
  for (let stack = 0; stack < caller.length; stack++) caller[stack] = stack - caller[stack];
  return payload;
}

/** @param {string} base64 */
function fromBase64(base64) {
  const { fromBase64: builtIn } = /** @type {{fromBase64?: (text: string) => Uint8Array}} */ (Uint8Array);
  if (builtIn) return builtIn(base64);
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
}

/** @param {string} base64 */
export async function unpack(base64) {
  const source = new ReadableStream({
    start(stream) {
      stream.enqueue(fromBase64(base64));
      stream.close();
    },
  });
  const inflated = source.pipeThrough(new DecompressionStream("deflate-raw")).getReader();
  const parts = [];
  while (true) {
    const { done, value } = await inflated.read();
    if (done) break;
    parts.push(value);
  }
  const bytes = new Uint8Array(parts.reduce((sum, part) => sum + part.length, 0));
  let at = 0;
  for (const part of parts) {
    bytes.set(part, at);
    at += part.length;
  }
  return readPayload(bytes);
}
