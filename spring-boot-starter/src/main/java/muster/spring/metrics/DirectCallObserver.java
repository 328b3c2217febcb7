package muster.spring.metrics;

import java.util.function.Supplier;

import io.micrometer.common.KeyValue;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.transport.RequestReplySenderContext;
import muster.spring.discovery.RegistryWatch;

/**
 * Counts the HTTP calls that Micrometer observes and no balancer sees, such as those to a
 * fixed URL.
 */
final class DirectCallObserver implements ObservationHandler<Observation.Context> {

	private final Figures figures;

	private final Supplier<RegistryWatch> watch;

	DirectCallObserver(Figures figures, Supplier<RegistryWatch> watch) {
		this.figures = figures;
		this.watch = watch;
	}

	@Override
	public boolean supportsContext(Observation.Context context) {
		return context instanceof RequestReplySenderContext;
	}

	@Override
	public void onStart(Observation.Context context) {
		context.put(DirectCallObserver.class, System.nanoTime());
	}

	@Override
	public void onStop(Observation.Context context) {
		KeyValue host = context.getLowCardinalityKeyValue("client.name");
		KeyValue outcome = context.getLowCardinalityKeyValue("outcome");
		// WebClient and the servlet gateway name the host that the balancer picked, and
		// that call has been counted.
		if (host == null || outcome == null || "none".equals(host.getValue())
				|| this.watch.get().listsHost(host.getValue())) {
			return;
		}
		boolean failed = "SERVER_ERROR".equals(outcome.getValue())
				|| ("UNKNOWN".equals(outcome.getValue()) && context.getError() != null);
		long started = context.getRequired(DirectCallObserver.class);
		this.figures.direct(host.getValue())
			.ifPresent(
					(calls) -> calls.record(failed ? Outcome.FAILURE : Outcome.SUCCESS, System.nanoTime() - started));
	}

}
