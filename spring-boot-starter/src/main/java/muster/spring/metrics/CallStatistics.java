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

/**
 * The recent calls of one command: their outcomes over ten seconds, and their latency
 * over a minute.
 */
public final class CallStatistics {

	private static final int COUNTED_SECONDS = 10;

	private static final int TIMED_SECONDS = 60;

	private static final long SECOND = TimeUnit.SECONDS.toNanos(1);

	/** Each doubling of latency is cut in 2^5 buckets, as the aggregator's are. */
	private static final int PRECISION = 5;

	private final LongSupplier clock;

	/** Only the seconds that had a call, oldest first. */
	private final Deque<Second> seconds = new ArrayDeque<>();

	CallStatistics(LongSupplier clock) {
		this.clock = clock;
	}

	/** {@code nanos} is negative for a call that was not timed. */
	public synchronized void record(Outcome outcome, long nanos) {
		long now = Math.floorDiv(this.clock.getAsLong(), SECOND);
		if (this.seconds.isEmpty() || this.seconds.getLast().index != now) {
			forgetBefore(now - TIMED_SECONDS);
			this.seconds.addLast(new Second(now));
		}
		Second second = this.seconds.getLast();
		second.outcomes[outcome.ordinal()]++;
		if (nanos >= 0) {
			int micros = (int) Math.min(nanos / 1000, Integer.MAX_VALUE);
			int width = Math.max(1, Integer.highestOneBit(micros) >> PRECISION);
			second.latencies.merge(micros - micros % width + width / 2, 1, Integer::sum);
			second.sumMicros += micros;
		}
	}

	/** The second that is under way is left out, so that the window is always whole. */
	synchronized CommandReport.Builder report() {
		long now = Math.floorDiv(this.clock.getAsLong(), SECOND);
		forgetBefore(now - TIMED_SECONDS);
		long[] outcomes = new long[Outcome.values().length];
		Map<Integer, Integer> latencies = new TreeMap<>();
		long sumMicros = 0;
		for (Second second : this.seconds) {
			if (second.index < now && second.index >= now - COUNTED_SECONDS) {
				Arrays.setAll(outcomes, (outcome) -> outcomes[outcome] + second.outcomes[outcome]);
			}
			second.latencies.forEach((micros, calls) -> latencies.merge(micros, calls, Integer::sum));
			sumMicros += second.sumMicros;
		}
		Counts.Builder counts = Counts.newBuilder()
			.setSuccess(outcomes[Outcome.SUCCESS.ordinal()])
			.setFailure(outcomes[Outcome.FAILURE.ordinal()])
			.setTimeout(outcomes[Outcome.TIMEOUT.ordinal()])
			.setShortCircuited(outcomes[Outcome.SHORT_CIRCUITED.ordinal()])
			.setIgnored(outcomes[Outcome.IGNORED.ordinal()]);
		return CommandReport.newBuilder()
			.setCounts(counts)
			.setWindowMs(COUNTED_SECONDS * 1000)
			.setLatency(Histogram.newBuilder()
				.addAllMicros(latencies.keySet())
				.addAllCounts(latencies.values())
				.setSumMicros(sumMicros));
	}

	private void forgetBefore(long index) {
		while (!this.seconds.isEmpty() && this.seconds.getFirst().index < index) {
			this.seconds.removeFirst();
		}
	}

	private static final class Second {

		private final long index;

		private final int[] outcomes = new int[Outcome.values().length];

		/** The calls in each bucket, by its middle in microseconds. */
		private final Map<Integer, Integer> latencies = new HashMap<>();

		private long sumMicros;

		Second(long index) {
			this.index = index;
		}

	}

}
