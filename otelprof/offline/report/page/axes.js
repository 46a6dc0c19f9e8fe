// Axes. Each has `at`, the place of a value from 0 to 1, and `ticks`, which gives about so many values with labels.
// A labeller is given a value, the step between ticks and the greatest size on the axis, and keeps the ticks distinct.

const exponentOf = (value) => Math.floor(Math.log10(value) + 1e-9);

function timeLabel(ns, step, size) {
  return ns ? moment(ns, step, timeUnit(size)) : "0";
}

function numberLabel(value, step, size) {
  if (!value) return "0";
  if (size < 1e-3 || size >= 1e15) return value.toExponential(clamp(exponentOf(Math.abs(value)) - exponentOf(step), 0, 16));
  const [unit, suffix] = [[1e12, "T"], [1e9, "G"], [1e6, "M"]].find(([unit]) => size >= unit) ?? [1, ""];
  const digits = clamp(-exponentOf(step / unit), 0, 20);
  return (value / unit).toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits }) + suffix;
}

function roundStep(least) {
  const decade = 10 ** exponentOf(least);
  return [1, 2, 5, 10].map((factor) => factor * decade).find((step) => step >= least * 0.999);
}

function linearAxis(low, high, label, { leastStep = 0, roundsOut = false } = {}) {
  const stepFor = (wanted) => Math.max(roundStep(high / wanted - low / wanted), leastStep);
  // Too narrow to step through, in floating point.
  const isFlat = !(high - low > Math.max(1e-12 * Math.abs(high), 1e-300));
  const outerStep = roundsOut && !isFlat && stepFor(4);
  if (outerStep) {
    low = Math.max(Math.floor(low / outerStep) * outerStep, -Number.MAX_VALUE);
    high = Math.min(Math.ceil(high / outerStep) * outerStep, Number.MAX_VALUE);
  }
  const size = Math.max(Math.abs(low), Math.abs(high));
  return {
    at: (value) => (isFlat ? 0.5 : (value / 2 - low / 2) / (high / 2 - low / 2)),
    valueAt: (place) => low + place * (high - low),
    ticks(wanted) {
      if (isFlat) return [[low, label === timeLabel ? duration(low) : exactly(low)]];
      const step = outerStep || stepFor(wanted), ticks = [];
      for (let number = Math.ceil(low / step - 1e-6); number <= high / step + 1e-6; number++) {
        ticks.push([number * step, label(number * step, step, size)]);
      }
      return ticks;
    },
  };
}

// With `hasZero`, zero has a level of its own under the rest.
function logAxis(low, high, label, { hasZero = false } = {}) {
  const [first, last] = [Math.log10(low), Math.log10(high)], floor = hasZero ? 0.15 : 0;
  return {
    at: (value) => (value > 0 ? floor + (1 - floor) * (last > first ? (Math.log10(value) - first) / (last - first) : 0.5) : 0),
    valueAt: (place) => 10 ** (first + place * (last - first)),
    ticks(wanted) {
      const zero = hasZero ? [[0, "0"]] : [];
      if (last - first < 0.7) return [...zero, ...linearAxis(low, high, label, { leastStep: label === timeLabel ? 1 : 0 }).ticks(wanted)];
      const stride = Math.ceil((last - first) / wanted), room = wanted / (last - first), ticks = [];
      for (let exponent = Math.floor(first / stride) * stride; exponent <= last + 1e-9; exponent += stride) {
        for (const factor of room >= 6 ? [1, 2, 3, 5] : room >= 3 ? [1, 2, 5] : room >= 1.9 ? [1, 3] : [1]) {
          const value = Number(`${factor}e${exponent}`);
          if (value >= low && value <= high) ticks.push([value, label(value, value, value)]);
        }
      }
      return [...zero, ...ticks];
    },
  };
}

// A value in full if it is whole or large, and else to `digits` digits.
function exactly(value, digits = 6) {
  const size = Math.abs(value);
  if (!Number.isFinite(value)) return String(value);
  if (size && (size < 1e-4 || size > Number.MAX_SAFE_INTEGER)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en-US", { maximumSignificantDigits: Math.max(digits, exponentOf(size || 1) + 1) });
}
