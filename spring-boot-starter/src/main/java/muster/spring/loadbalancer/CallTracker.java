package muster.spring.loadbalancer;

import muster.spring.discovery.Roster;
import muster.spring.metrics.CallStatistics;
import muster.spring.metrics.Outcome;
import muster.spring.net.EventLoop;
import org.jspecify.annotations.Nullable;

import org.springframework.cloud.client.ServiceInstance;
import org.springframework.cloud.client.loadbalancer.CompletionContext;
import org.springframework.cloud.client.loadbalancer.LoadBalancerLifecycle;
import org.springframework.cloud.client.loadbalancer.Request;
import org.springframework.cloud.client.loadbalancer.RequestDataContext;
import org.springframework.cloud.client.loadbalancer.Response;
import org.springframework.cloud.client.loadbalancer.ResponseData;
import org.springframework.cloud.client.loadbalancer.TimedRequestContext;
import org.springframework.web.servlet.function.ServerResponse;

/**
 * Hears of each balanced call to one service, whichever HTTP client makes it, and tells
 * the roster and the figures.
 */
final class CallTracker implements LoadBalancerLifecycle<Object, Object, ServiceInstance> {

	private final Roster roster;

	private final CallStatistics statistics;

	/**
	 * A killed instance shows first by a broken connection. Others break too, so it is
	 * skipped only if it refuses a new one.
	 */
	private final Runnable checkSuspect;

	private volatile @Nullable ServiceInstance suspect;

	CallTracker(Roster roster, CallStatistics statistics, EventLoop loop) {
		this.checkSuspect = loop.coalescing(() -> {
			ServiceInstance instance = this.suspect;
			if (ConnectionRefused.refuses(instance.getHost(), instance.getPort())) {
				roster.skip(instance);
			}
		});
		this.roster = roster;
		this.statistics = statistics;
	}

	@Override
	public void onStart(Request<Object> request) {
	}

	@Override
	public void onStartRequest(Request<Object> request, Response<ServiceInstance> picked) {
		if (picked.hasServer()) {
			this.roster.callStarted(picked.getServer());
		}
		if (request.getContext() instanceof TimedRequestContext timed) {
			timed.setRequestStartTime(System.nanoTime());
		}
	}

	@Override
	public void onComplete(CompletionContext<Object, ServiceInstance, Object> call) {
		Response<ServiceInstance> picked = call.getLoadBalancerResponse();
		if (call.status() == CompletionContext.Status.DISCARD) {
			this.statistics.record(Outcome.FAILURE, -1);
		}
		if (picked == null || !picked.hasServer()) {
			return;
		}
		Throwable failure = call.getThrowable();
		Object context = call.getLoadBalancerRequest().getContext();
		this.roster.callEnded(picked.getServer(), failure == null);
		// Only the failure of an HTTP request says anything of the instance. Other code
		// may have done much else.
		if (failure != null && context instanceof RequestDataContext http && ConnectionRefused.couldNotConnect(failure)
				&& this.roster.skip(picked.getServer())
				&& ConnectionRefused.mark(failure, picked.getServer(), http.method().name())) {
			// The next attempt is the one that counts.
			return;
		}
		if (failure != null && ConnectionRefused.connectionBroke(failure)) {
			this.suspect = picked.getServer();
			this.checkSuspect.run();
		}
		long started = (context instanceof TimedRequestContext timed) ? timed.getRequestStartTime() : 0;
		this.statistics.record(outcome(call), (started != 0) ? System.nanoTime() - started : -1);
	}

	private static Outcome outcome(CompletionContext<Object, ServiceInstance, Object> call) {
		if (call.getThrowable() != null) {
			return ConnectionRefused.isTimeout(call.getThrowable()) ? Outcome.TIMEOUT : Outcome.FAILURE;
		}
		Object response = call.getClientResponse();
		if (response instanceof ResponseData data) {
			return (data.getHttpStatus() != null) ? Outcome.ofStatus(data.getHttpStatus().value()) : Outcome.SUCCESS;
		}
		// Spring Cloud Gateway's servlet flavour passes its own kind of response.
		boolean isServlet = response != null
				&& response.getClass().getName().startsWith("org.springframework.cloud.gateway.");
		return isServlet ? Outcome.ofStatus(((ServerResponse) response).statusCode().value()) : Outcome.SUCCESS;
	}

}
