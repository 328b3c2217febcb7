package muster.spring.net;

/** What was last seen at a list of servers. */
public enum Mode {

	/** Nothing has been tried yet. */
	CONNECTING,

	/** A server answers gRPC. */
	MUSTER,

	/**
	 * Only HTTP is answered, by Spring's own server or through a proxy, so Spring's own
	 * client does the work.
	 */
	FALLBACK,

	/** Nothing answers. */
	UNREACHABLE

}
