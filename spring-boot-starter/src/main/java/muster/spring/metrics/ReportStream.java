package muster.spring.metrics;

import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import java.util.concurrent.TimeUnit;

import muster.spring.net.EventLoop;
import muster.spring.net.ReconnectingStream;
import muster.spring.net.Server;
import muster.spring.net.Servers;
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

	ReportStream(EventLoop loop, Server aggregator, Reporter reporter) {
		super("figures for " + aggregator, TurbineGrpc::getReportMethod, loop, new Servers(List.of(aggregator)));
		this.reporter = reporter;
	}

	/** Sends what has changed. A slow aggregator misses reports, so none queue up. */
	void report(Collection<CommandReport> commands) {
		if (connected() == null || !isReady()) {
			return;
		}
		List<CommandReport> changed = commands.stream()
			.filter((command) -> !command.equals(this.sent.put(command.getName(), command)))
			.toList();
		if (!changed.isEmpty() || ++this.quietPeriods == QUIET_PERIODS) {
			this.quietPeriods = 0;
			send(ReportRequest.newBuilder().addAllCommands(changed).build());
		}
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
