package muster.spring.metrics;

import java.util.Random;
import java.util.concurrent.TimeUnit;

import muster.turbine.v1.TurbineOuterClass.CommandReport;
import org.junit.jupiter.api.Test;

import static org.assertj.core.api.Assertions.assertThat;

/** The windows and buckets, on a clock that the test moves. */
class CallStatisticsTest {

	private long seconds;

	private final CallStatistics calls = new CallStatistics(() -> TimeUnit.SECONDS.toNanos(this.seconds));

	/** With the interval of the last second. */
	private CommandReport.Builder report() {
		long now = CallStatistics.sliceAt(TimeUnit.SECONDS.toNanos(this.seconds));
		return this.calls.report(now - 2, now);
	}

	@Test
	void aCallIsInTheWindowForTenWholeSecondsAndInOneInterval() {
		this.calls.record(Outcome.FAILURE, 1000);
		for (; this.seconds < 20; this.seconds++) {
			CommandReport.Builder report = report();
			int inWindow = (this.seconds >= 1 && this.seconds <= 10) ? 1 : 0;
			assertThat(report.getCounts().getFailure()).isEqualTo(inWindow);
			assertThat(report.getLatency().getCountsCount()).isEqualTo(inWindow);
			assertThat(report.getInterval().getCounts().getFailure()).isEqualTo((this.seconds == 1) ? 1 : 0);
			assertThat(report.getInterval().getLengthMs()).isEqualTo(1000);
		}
	}

	@Test
	void everyLatencyIsNearTheMiddleOfItsBucket() {
		Random random = new Random(1);
		for (int round = 0; round < 10_000; round++, this.seconds += 100) {
			long micros = random.nextInt(Integer.MAX_VALUE) >> random.nextInt(31);
			this.calls.record(Outcome.SUCCESS, micros * 1000);
			this.seconds++;
			assertThat(Math.abs(report().getLatency().getMicros(0) - micros)).isLessThanOrEqualTo(micros / 64);
		}
	}

}
