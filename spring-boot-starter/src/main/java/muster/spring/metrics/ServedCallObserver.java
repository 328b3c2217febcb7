package muster.spring.metrics;

import io.micrometer.common.KeyValue;
import io.micrometer.observation.Observation;
import io.micrometer.observation.ObservationHandler;
import io.micrometer.observation.transport.RequestReplyReceiverContext;

/** Counts the HTTP requests that the application answers, but not the actuator's. */
final class ServedCallObserver implements ObservationHandler<Observation.Context> {

	private final Figures figures;

	private final String actuator;

	ServedCallObserver(Figures figures, String actuatorPath) {
		this.figures = figures;
		// An actuator at the root shares it with the application.
		this.actuator = "/".equals(actuatorPath) ? "/health" : actuatorPath;
	}

	@Override
	public boolean supportsContext(Observation.Context context) {
		return context instanceof RequestReplyReceiverContext;
	}

	@Override
	public void onStart(Observation.Context context) {
		context.put(ServedCallObserver.class, System.nanoTime());
	}

	@Override
	public void onStop(Observation.Context context) {
		KeyValue uri = context.getLowCardinalityKeyValue("uri");
		KeyValue outcome = context.getLowCardinalityKeyValue("outcome");
		if (uri == null || outcome == null || (uri.getValue() + "/").startsWith(this.actuator + "/")) {
			return;
		}
		Outcome ending = switch (outcome.getValue()) {
			case "SERVER_ERROR" -> Outcome.FAILURE;
			// The client hung up.
			case "UNKNOWN" -> Outcome.IGNORED;
			default -> Outcome.SUCCESS;
		};
		long started = context.getRequired(ServedCallObserver.class);
		this.figures.served().record(ending, System.nanoTime() - started);
	}

}
