package muster.spring.loadbalancer;

import java.util.List;

import muster.spring.discovery.MusterReactiveDiscoveryClient;
import muster.spring.discovery.RegistryWatch;
import muster.spring.discovery.Roster;
import reactor.core.publisher.Flux;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.loadbalancer.Request;
import org.springframework.cloud.loadbalancer.config.LoadBalancerZoneConfig;
import org.springframework.cloud.loadbalancer.core.DelegatingServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.core.ServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.core.WeightedServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.core.ZonePreferenceServiceInstanceListSupplier;
import org.springframework.cloud.loadbalancer.support.ServiceInstanceListSuppliers;

/**
 * Gives the balancer a service's live instances, through Spring's own zone preference and
 * weighting.
 */
final class RosterSupplier extends DelegatingServiceInstanceListSupplier {

	/**
	 * Spring makes a list with an entry for each unit of weight, so larger weights are
	 * scaled down to this.
	 */
	private static final long MAX_WEIGHT = 1000;

	private final RegistryWatch watch;

	private final Roster roster;

	private final LoadBalancerZoneConfig zone;

	private volatile Arranged last = new Arranged(List.of(), List.of());

	/** The {@code others} are asked for a service that the registry does not list. */
	RosterSupplier(ServiceInstanceListSupplier others, RegistryWatch watch, LoadBalancerZoneConfig zone) {
		super(others);
		this.watch = watch;
		this.roster = watch.follow(others.getServiceId());
		this.zone = zone;
	}

	@Override
	public Flux<List<ServiceInstance>> get() {
		return Flux.defer(() -> this.roster.callable().isEmpty()
				? MusterReactiveDiscoveryClient.offLoop(this.watch.settled(this.roster))
					.flatMapMany((settled) -> arranged())
				: arranged());
	}

	@Override
	@SuppressWarnings("rawtypes")
	public Flux<List<ServiceInstance>> get(Request request) {
		return get();
	}

	private Flux<List<ServiceInstance>> arranged() {
		List<ServiceInstance> callable = this.roster.callable();
		if (callable.isEmpty()) {
			return getDelegate().get();
		}
		Arranged known = this.last;
		if (known.from() == callable) {
			return Flux.just(known.instances());
		}
		long heaviest = Math.max(MAX_WEIGHT, callable.stream().mapToLong(RosterSupplier::weight).max().orElse(1));
		ServiceInstanceListSupplier all = ServiceInstanceListSuppliers.from(getServiceId(),
				callable.toArray(ServiceInstance[]::new));
		return new WeightedServiceInstanceListSupplier(new ZonePreferenceServiceInstanceListSupplier(all, this.zone),
				(ServiceInstance instance) -> (int) Math.max(1, weight(instance) * MAX_WEIGHT / heaviest))
			.get()
			.doOnNext((instances) -> this.last = new Arranged(callable, instances));
	}

	private static long weight(ServiceInstance instance) {
		String weight = instance.getMetadata().getOrDefault("weight", "");
		return weight.matches("\\d{1,10}") ? Long.parseLong(weight) : 1;
	}

	private record Arranged(List<ServiceInstance> from, List<ServiceInstance> instances) {
	}

}
