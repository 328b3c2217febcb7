package muster.spring.metrics;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

import muster.spring.net.EventLoop;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;
import muster.turbine.v1.FiguresOuterClass.Counts;
import muster.turbine.v1.TurbineGrpc;
import muster.turbine.v1.TurbineOuterClass.CommandReport;
import muster.turbine.v1.TurbineOuterClass.ReportRequest;
import muster.turbine.v1.TurbineOuterClass.ReportResponse;
import muster.turbine.v1.TurbineOuterClass.Reporter;

/** One stream of reports to one aggregator. */
final class ReportStream extends ReconnectingStream<ReportRequest, ReportResponse> {

	/**
	 * When nothing has changed, an empty report still shows that the application is
	 * alive.
	 */
	private static final int QUIET_PERIODS = 3;

	private final Reporter reporter;

	private final Map<String, CommandReport> sent = new HashMap<>();

	private int quietPeriods;

	/** The first slice of time whose calls the aggregator has not been sent. */
	private long reportedUntil = Long.MIN_VALUE;

	ReportStream(EventLoop loop, Server aggregator, Reporter reporter) {
		super("figures for " + aggregator, TurbineGrpc::getReportMethod, loop, new Servers(List.of(aggregator)));
		this.reporter = reporter;
	}

	/** A slow aggregator misses reports, so none queue up. The next covers their time. */
	void report(Figures figures) {
		long now = CallStatistics.sliceAt(System.nanoTime());
		if (connected() == null || !isReady() || now == this.reportedUntil) {
			return;
		}
		ReportRequest.Builder request = ReportRequest.newBuilder();
		figures.commands(this.reportedUntil, now).stream().filter(this::isNews).forEach(request::addCommands);
		figures.servedReport(this.reportedUntil, now).filter(this::isNews).ifPresent(request::setServed);
		this.reportedUntil = now;
		if (request.getCommandsCount() > 0 || request.hasServed() || ++this.quietPeriods == QUIET_PERIODS) {
			this.quietPeriods = 0;
			send(request.build());
		}
	}

	/** A window that has calls is sent every time, and an idle one only if it changed. */
	private boolean isNews(CommandReport command) {
		CommandReport window = command.toBuilder().clearInterval().build();
		boolean changed = !window.equals(this.sent.put(command.getName(), window));
		return changed || !command.getCounts().equals(Counts.getDefaultInstance());
	}

	/** Ends the stream cleanly, so that the aggregator drops this instance at once. */
	Future<?> close() {
		return end(() -> {
		}).completeOnTimeout(null, CLOSE_TIMEOUT.toMillis(), TimeUnit.MILLISECONDS).thenRun(this.servers::close);
	}

	@Override
	protected boolean isAcceptedByHeaders() {
		return true;
	}

	@Override
	protected void opened() {
		this.sent.clear();
		send(ReportRequest.newBuilder().setReporter(this.reporter).build());
	}

	@Override
	protected void received(Server server, ReportResponse response) {
	}

}
