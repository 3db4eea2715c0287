// The bootstrap-t of records/intervals.py, which says why. A page cannot hold the interval of every pair of entries.

const FEWEST_OBJECTS = {{ fewest_objects }}, RESAMPLES = 2000;

// The mean over the strata's means, and its standard error. `pick` chooses each of a stratum's objects.
function estimate(strata, pick) {
  let mean = 0, variance = 0;
  for (const { sums, counts } of strata) {
    let total = 0, samples = 0, squaredSums = 0, products = 0, squaredCounts = 0;
    for (let turn = 0; turn < sums.length; turn++) {
      const object = pick(turn, sums.length), sum = sums[object], count = counts[object];
      total += sum;
      samples += count;
      squaredSums += sum * sum;
      products += sum * count;
      squaredCounts += count * count;
    }
    const own = total / samples;
    mean += own;
    variance += Math.max(0, squaredSums - 2 * own * products + own * own * squaredCounts) / samples ** 2;
  }
  return [mean / strata.length, Math.sqrt(variance) / strata.length];
}

// A stratum has each object's sum over its samples, and their count. Gives null where there are too few objects.
function bootstrap(strata) {
  if (strata.some(({ sums }) => sums.length < FEWEST_OBJECTS)) return null;
  let state = 1;
  function atRandom(turn, size) { // the minimal standard generator, so that a page always shows the same bounds
    state = state * 48271 % 2147483647;
    return Math.floor(state / 2147483647 * size);
  }
  const [mean, error] = estimate(strata, turn => turn);
  const studentised = Float64Array.from({ length: RESAMPLES }, () => {
    const [again, itsError] = estimate(strata, atRandom);
    return (again - mean) / Math.max(itsError, 1e-3 * error + 1e-300);
  });
  const quantile = (values, share) => values.slice().sort()[Math.round(share * (RESAMPLES - 1))];
  const objects = strata.reduce((count, { sums }) => count + sums.length, 0);
  const tail = 0.025 * objects / (objects + 3 * FEWEST_OBJECTS), both = quantile(studentised.map(Math.abs), 1 - 2 * tail);
  return [
    mean - Math.max(quantile(studentised, 1 - tail), both) * error,
    mean + Math.max(-quantile(studentised, tail), both) * error,
  ];
}
