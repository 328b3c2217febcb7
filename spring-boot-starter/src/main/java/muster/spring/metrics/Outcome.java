package muster.spring.metrics;

/** How a call ended, in the aggregator's terms. */
public enum Outcome {

	SUCCESS, FAILURE, TIMEOUT, SHORT_CIRCUITED, IGNORED;

	/**
	 * A client error is the caller's fault, and the callee has done its job by answering.
	 */
	public static Outcome ofStatus(int status) {
		return (status >= 500) ? FAILURE : SUCCESS;
	}

}
