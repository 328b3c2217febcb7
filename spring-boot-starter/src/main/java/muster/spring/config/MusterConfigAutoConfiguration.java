package muster.spring.config;

import muster.spring.MusterAutoConfiguration;
import muster.spring.net.EventLoop;

import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnBooleanProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.cloud.autoconfigure.RefreshAutoConfiguration;
import org.springframework.cloud.context.refresh.ContextRefresher;
import org.springframework.cloud.context.scope.refresh.RefreshScope;
import org.springframework.cloud.util.ConditionalOnBootstrapDisabled;
import org.springframework.cloud.util.ConditionalOnBootstrapEnabled;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.context.annotation.Bean;

/**
 * Watches the config server, and checks every refresh before it is applied. It backs off
 * if the application has a refresher of its own.
 */
@AutoConfiguration(after = MusterAutoConfiguration.class, before = RefreshAutoConfiguration.class)
@ConditionalOnBean(EventLoop.class)
@ConditionalOnBooleanProperty(name = RefreshAutoConfiguration.REFRESH_SCOPE_ENABLED, matchIfMissing = true)
@ConditionalOnMissingBean(ContextRefresher.class)
public class MusterConfigAutoConfiguration {

	@Bean
	@ConditionalOnBootstrapDisabled
	Refreshers.ForImports configDataContextRefresher(ConfigurableApplicationContext context, RefreshScope scope,
			RefreshAutoConfiguration.RefreshProperties properties) {
		return new Refreshers.ForImports(context, scope, properties);
	}

	@Bean
	@ConditionalOnBootstrapEnabled
	Refreshers.ForBootstrap legacyContextRefresher(ConfigurableApplicationContext context, RefreshScope scope,
			RefreshAutoConfiguration.RefreshProperties properties) {
		return new Refreshers.ForBootstrap(context, scope, properties);
	}

	@Bean
	ConfigWatcher musterConfigWatcher(ConfigurableApplicationContext context, EventLoop loop,
			Refreshers.Checked refresher) {
		return new ConfigWatcher(context, loop, refresher.reloader());
	}

}
