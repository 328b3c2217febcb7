package muster.spring.discovery;

import java.util.concurrent.CompletableFuture;
import java.util.function.Function;

import reactor.core.publisher.Flux;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.discovery.ReactiveDiscoveryClient;

/** The reactive twin of {@link MusterDiscoveryClient}. */
public final class MusterReactiveDiscoveryClient implements ReactiveDiscoveryClient {

	private final RegistryWatch watch;

	private final int order;

	MusterReactiveDiscoveryClient(RegistryWatch watch, int order) {
		this.watch = watch;
		this.order = order;
	}

	@Override
	public String description() {
		return "Muster Reactive Discovery Client";
	}

	@Override
	public Flux<ServiceInstance> getInstances(String serviceId) {
		return Mono.defer(() -> offLoop(this.watch.settled(this.watch.follow(serviceId))))
			.flatMapIterable(Roster::callable);
	}

	@Override
	public Flux<String> getServices() {
		return Mono.defer(() -> offLoop(this.watch.services())).flatMapIterable(Function.identity());
	}

	@Override
	public Mono<Void> reactiveProbe() {
		return Mono.empty();
	}

	@Override
	public int getOrder() {
		return this.order;
	}

	/** Keeps the subscriber's work off the starter's loop, which completes the future. */
	public static <T> Mono<T> offLoop(CompletableFuture<T> future) {
		return future.isDone() ? Mono.fromFuture(future)
				: Mono.fromFuture(future).publishOn(Schedulers.boundedElastic());
	}

}
