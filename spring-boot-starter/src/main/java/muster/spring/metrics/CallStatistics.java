package muster.spring.metrics;

import java.util.ArrayDeque;
import java.util.Arrays;
import java.util.Deque;
import java.util.HashMap;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.TimeUnit;
import java.util.function.LongSupplier;

import muster.turbine.v1.FiguresOuterClass.Counts;
import muster.turbine.v1.TurbineOuterClass.CommandReport;
import muster.turbine.v1.TurbineOuterClass.Histogram;
import muster.turbine.v1.TurbineOuterClass.Interval;

/** The calls of one command in the last ten seconds, in slices of half a second. */
public final class CallStatistics {

	private static final int SLICE_MILLIS = 500;

	private static final int WINDOW_SLICES = 20;

	/** Each doubling of latency is cut in 2^5 buckets, as the aggregator's are. */
	private static final int PRECISION = 5;

	private final LongSupplier clock;

	/** Only the slices that had a call, oldest first. */
	private final Deque<Slice> slices = new ArrayDeque<>();

	CallStatistics(LongSupplier clock) {
		this.clock = clock;
	}

	/** The number of the slice that a time of the clock falls in. */
	static long sliceAt(long nanos) {
		return Math.floorDiv(nanos, TimeUnit.MILLISECONDS.toNanos(SLICE_MILLIS));
	}

	/** {@code nanos} is negative for a call that was not timed. */
	public synchronized void record(Outcome outcome, long nanos) {
		long now = sliceAt(this.clock.getAsLong());
		if (this.slices.isEmpty() || this.slices.getLast().index != now) {
			// One more is kept for a report that began in the slice before.
			this.slices.removeIf((slice) -> slice.index < now - WINDOW_SLICES - 1);
			this.slices.addLast(new Slice(now));
		}
		Slice slice = this.slices.getLast();
		slice.outcomes[outcome.ordinal()]++;
		if (nanos >= 0) {
			int micros = (int) Math.min(nanos / 1000, Integer.MAX_VALUE);
			int width = Math.max(1, Integer.highestOneBit(micros) >> PRECISION);
			slice.latencies.merge(micros - micros % width + width / 2, 1, Integer::sum);
			slice.sumMicros += micros;
		}
	}

	/**
	 * The window before the slice {@code now}, which is still under way, and the part of
	 * that window from the slice {@code since} on.
	 */
	synchronized CommandReport.Builder report(long since, long now) {
		Interval window = sum(now - WINDOW_SLICES, now);
		return CommandReport.newBuilder()
			.setCounts(window.getCounts())
			.setWindowMs(window.getLengthMs())
			.setLatency(window.getLatency())
			.setInterval(sum(Math.max(since, now - WINDOW_SLICES), now));
	}

	private Interval sum(long first, long end) {
		long[] outcomes = new long[Outcome.values().length];
		Map<Integer, Integer> latencies = new TreeMap<>();
		long sumMicros = 0;
		for (Slice slice : this.slices) {
			if (slice.index >= first && slice.index < end) {
				Arrays.setAll(outcomes, (outcome) -> outcomes[outcome] + slice.outcomes[outcome]);
				slice.latencies.forEach((micros, calls) -> latencies.merge(micros, calls, Integer::sum));
				sumMicros += slice.sumMicros;
			}
		}
		Counts.Builder counts = Counts.newBuilder()
			.setSuccess(outcomes[Outcome.SUCCESS.ordinal()])
			.setFailure(outcomes[Outcome.FAILURE.ordinal()])
			.setTimeout(outcomes[Outcome.TIMEOUT.ordinal()])
			.setShortCircuited(outcomes[Outcome.SHORT_CIRCUITED.ordinal()])
			.setIgnored(outcomes[Outcome.IGNORED.ordinal()]);
		return Interval.newBuilder()
			.setLengthMs((int) (end - first) * SLICE_MILLIS)
			.setCounts(counts)
			.setLatency(Histogram.newBuilder()
				.addAllMicros(latencies.keySet())
				.addAllCounts(latencies.values())
				.setSumMicros(sumMicros))
			.build();
	}

	private static final class Slice {

		private final long index;

		private final int[] outcomes = new int[Outcome.values().length];

		/** The calls in each bucket, by its middle in microseconds. */
		private final Map<Integer, Integer> latencies = new HashMap<>();

		private long sumMicros;

		Slice(long index) {
			this.index = index;
		}

	}

}
