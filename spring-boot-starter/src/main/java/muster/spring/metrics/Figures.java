package muster.spring.metrics;

import java.util.Collection;
import java.util.Locale;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeMap;
import java.util.concurrent.ConcurrentHashMap;
import java.util.function.Supplier;

import muster.turbine.v1.FiguresOuterClass.BreakerState;
import muster.turbine.v1.FiguresOuterClass.Counts;
import muster.turbine.v1.TurbineOuterClass.CommandReport;
import muster.turbine.v1.TurbineOuterClass.Interval;

/** The application's calls by callee, its breakers by name, and what it serves. */
public final class Figures {

	/** Of callees and of breakers. Host names may come from users' input. */
	private static final int MAX_NAMES = 400;

	private final Map<String, CallStatistics> callees = new ConcurrentHashMap<>();

	private final Set<String> balanced = ConcurrentHashMap.newKeySet();

	private final Map<String, Breaker> breakers = new ConcurrentHashMap<>();

	private final CallStatistics served = new CallStatistics(System::nanoTime);

	private volatile boolean hasServed;

	/** The figures of a service whose calls the balancer reports. */
	public CallStatistics balanced(String service) {
		String name = service.toLowerCase(Locale.ROOT);
		this.balanced.add(name);
		return this.callees.computeIfAbsent(name, (key) -> new CallStatistics(System::nanoTime));
	}

	/** The figures of a host that is called with no balancer. */
	Optional<CallStatistics> direct(String host) {
		String name = host.toLowerCase(Locale.ROOT);
		if (this.balanced.contains(name)) {
			return Optional.empty();
		}
		return Optional.ofNullable(this.callees.computeIfAbsent(name,
				(key) -> (this.callees.size() < MAX_NAMES) ? new CallStatistics(System::nanoTime) : null));
	}

	CallStatistics addBreaker(String name, Supplier<BreakerState> state) {
		Breaker breaker = new Breaker(new CallStatistics(System::nanoTime), state);
		if (this.breakers.size() < MAX_NAMES || this.breakers.containsKey(name)) {
			this.breakers.put(name, breaker);
		}
		return breaker.calls();
	}

	/** The figures of the calls that the application answers. */
	CallStatistics served() {
		this.hasServed = true;
		return this.served;
	}

	boolean isEmpty() {
		return this.callees.isEmpty() && this.breakers.isEmpty() && !this.hasServed;
	}

	/** See {@link CallStatistics#report}. */
	Optional<CommandReport> servedReport(long since, long now) {
		return this.hasServed ? Optional.of(this.served.report(since, now).build()) : Optional.empty();
	}

	/**
	 * A breaker that is named after a callee is taken to guard the calls to it, and the
	 * two are one command.
	 */
	Collection<CommandReport> commands(long since, long now) {
		Map<String, CommandReport> commands = new TreeMap<>();
		this.callees.forEach(
				(name, calls) -> commands.put(name, calls.report(since, now).setName(name).setCallee(name).build()));
		this.breakers.forEach((name, breaker) -> {
			CommandReport.Builder report = breaker.calls().report(since, now).setName(name);
			CommandReport calls = commands.get(name);
			if (calls != null) {
				Interval interval = calls.getInterval();
				report = calls.toBuilder()
					.setCounts(withRefusals(calls.getCounts(), report.getCounts()))
					.setInterval(interval.toBuilder()
						.setCounts(withRefusals(interval.getCounts(), report.getInterval().getCounts())));
			}
			commands.put(name, report.setState(breaker.state().get()).build());
		});
		return commands.values();
	}

	private static Counts withRefusals(Counts calls, Counts ofBreaker) {
		return calls.toBuilder().setShortCircuited(ofBreaker.getShortCircuited()).build();
	}

	private record Breaker(CallStatistics calls, Supplier<BreakerState> state) {
	}

}
