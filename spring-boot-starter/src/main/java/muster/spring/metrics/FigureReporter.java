package muster.spring.metrics;

import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.UUID;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.Future;

import muster.registry.v1.InstanceOuterClass.Instance;
import muster.registry.v1.InstanceOuterClass.Listing;
import muster.spring.discovery.RegistryWatch;
import muster.spring.discovery.Roster;
import muster.spring.net.EventLoop;
import muster.spring.net.Server;
import muster.spring.registration.MusterRegistration;
import muster.turbine.v1.TurbineOuterClass.Reporter;

/**
 * Reports the figures to every registered aggregator, from the moment that there are any.
 */
final class FigureReporter implements AutoCloseable {

	private static final String AGGREGATORS = "muster-turbine";

	private static final Duration PERIOD = Duration.ofMillis(500);

	private final String processId = UUID.randomUUID().toString();

	private final Map<Destination, ReportStream> streams = new ConcurrentHashMap<>();

	private final String application;

	private final Figures figures;

	private final EventLoop loop;

	private final RegistryWatch watch;

	private final MusterRegistration registration;

	private final Future<?> timer;

	FigureReporter(String application, Figures figures, EventLoop loop, RegistryWatch watch,
			MusterRegistration registration) {
		this.application = application;
		this.figures = figures;
		this.loop = loop;
		this.watch = watch;
		this.registration = registration;
		this.timer = loop.every(PERIOD, this::report);
	}

	private void report() {
		if (this.figures.isEmpty()) {
			return;
		}
		Roster aggregators = this.watch.follow(AGGREGATORS);
		Server node = this.watch.connected();
		if (node != null) {
			connect(node, aggregators.listings());
		}
		this.streams.values().forEach((stream) -> stream.report(this.figures));
	}

	private void connect(Server node, List<Listing> aggregators) {
		// The registered id lets an aggregator see one instance, and not also read it as
		// an unchanged application.
		Optional<Instance> self = this.registration.current();
		Reporter reporter = Reporter.newBuilder()
			.setService(self.map(Instance::getService).orElse(this.application))
			.setInstanceId(self.map(Instance::getId).orElse(this.processId))
			.setProcessId(this.processId)
			.build();
		List<Destination> wanted = aggregators.stream()
			.map((listing) -> new Destination(Roster.urlOf(listing), listing.getVouched(), reporter))
			.toList();
		this.streams.keySet()
			.stream()
			.filter((known) -> !wanted.contains(known))
			.forEach((known) -> this.streams.remove(known).close());
		for (Destination destination : wanted) {
			if (!this.streams.containsKey(destination)) {
				node.found(destination.url(), destination.vouched()).ifPresent((aggregator) -> {
					ReportStream stream = new ReportStream(this.loop, aggregator, reporter);
					this.streams.put(destination, stream);
					stream.start();
				});
			}
		}
	}

	@Override
	public void close() {
		this.timer.cancel(false);
		this.streams.values()
			.stream()
			.map(ReportStream::close)
			.toList()
			.forEach((closed) -> EventLoop.await(closed, Duration.ofSeconds(2)));
	}

	private record Destination(String url, boolean vouched, Reporter reporter) {
	}

}
