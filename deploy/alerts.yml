# Prometheus alerting rules for the router. docs/reference/status.md describes the metrics.
# If several deployments share a Prometheus, give each its own job.
groups:
  - name: router
    rules:
      - alert: RouterRouteHolding
        expr: max by (job, route) (router_route_state{state=~"holding|waiting"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} is waiting for a broker. router status says why."

      - alert: RouterRouteRefused
        expr: max by (job, route) (router_route_refused) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} is refused by its broker. router status has the fix."

      - alert: RouterRouteHalted
        expr: max by (job, route) (router_route_state{state="halted"}) == 1
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} has halted. Remove the cause, then run router resume."

      # These two look back, because an age starts again from 0 after a restart or on another replica.
      - alert: RouterAddressHeld
        expr: max by (job, route) (max_over_time(router_address_wait_seconds[3m])) > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} has messages that wait for a full or missing address. router status names it."

      - alert: RouterKeyStuck
        expr: |
          max by (job, route) (max_over_time(router_key_wait_seconds[3m])) > 60
          unless max by (job, route) (router_route_state{state="holding"}) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} has a message that holds back its key. router status names it."

      - alert: RouterParking
        expr: sum by (job, route) (increase(router_messages_total{outcome="parked"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} is parking messages. See router parked."

      - alert: RouterRequestsFailing
        expr: |
          sum by (job, route) (rate(router_requests_total{outcome!="answered"}[5m]))
          / sum by (job, route) (rate(router_requests_total[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "More than 5% of the requests of {{ $labels.route }} are failing. router_requests_total and the log say how."

      # Every replica reports the same backlog, so these take the greatest and not the sum.
      - alert: RouterBacklogGrowing
        expr: |
          max by (job, route) (router_backlog_messages) > 1000
          and max by (job, route) (deriv(router_backlog_messages[10m])) > 0
          unless max by (job, route) (router_route_state{state="paused"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} is falling behind its source."

      - alert: RouterRetriesWaiting
        expr: max by (job, route) (router_retrying_messages) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Route {{ $labels.route }} has many messages that wait for a retry. The log says why, under message retried or addresses holding."

      # These fire for an hour after an incident. They use its time, because increase() misses
      # an incident before a replica's first scrape, and max_over_time outlasts a restart.
      - alert: RouterMessagesDiscarded
        expr: time() - max by (job, route) (max_over_time(router_last_incident_timestamp_seconds{kind="discarded"}[1h]) > 0) < 3600
        labels: { severity: critical }
        annotations:
          summary: "The source of route {{ $labels.route }} discarded messages before they were routed. router status says how many."

      - alert: RouterMessagesSkipped
        expr: time() - max by (job, route) (max_over_time(router_last_incident_timestamp_seconds{kind="skipped"}[1h]) > 0) < 3600
        labels: { severity: critical }
        annotations:
          summary: "Route {{ $labels.route }} skipped messages. router status has the replay that fetches them."

      - alert: RouterResourceDeleted
        expr: time() - max by (job, route) (max_over_time(router_last_incident_timestamp_seconds{kind="deleted"}[1h]) > 0) < 3600
        labels: { severity: critical }
        annotations:
          summary: "Something that {{ with $labels.route }}route {{ . }}{{ else }}the store{{ end }} uses was deleted. router status says what."

      - alert: RouterStoreDown
        expr: router_store_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot reach the store, so it cannot park or be paused."

      - alert: RouterStoreFull
        expr: max by (job) (router_store_full) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The store is full, so no message can be parked. router status says which limit was reached."

      - alert: RouterReloadRefused
        expr: router_config_last_reload_successful == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} refused a reload and runs its old routes. router status says why."
