package main

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/blockdock/blockdock/attach"
)

// metrics exports blockdock's Observe hook as a Prometheus histogram.
type metrics struct {
	steps   *prometheus.HistogramVec
	address net.Addr
	server  *http.Server
}

func serveMetrics(address string, log *slog.Logger) (*metrics, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics-address: %w", err)
	}
	steps := prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name:    "blockdock_step_duration_seconds",
		Help:    "Duration of each blockdock call and of each step within it.",
		Buckets: prometheus.ExponentialBuckets(0.00025, 4, 11),
	}, []string{"step", "code"})
	registry := prometheus.NewRegistry()
	registry.MustRegister(steps, collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{EnableOpenMetrics: true}))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics server failed", "error", err)
		}
	}()
	return &metrics{steps: steps, address: listener.Addr(), server: server}, nil
}

// observe records the volume ID as an exemplar, because a label would have unbounded cardinality. An exemplar must be
// valid UTF-8 of at most 128 characters.
func (m *metrics) observe(step attach.Step) {
	volume := prometheus.Labels{"volume": fmt.Sprintf("%.120s", strings.ToValidUTF8(step.Volume, "?"))}
	histogram := m.steps.WithLabelValues(step.Name, step.Code.String()).(prometheus.ExemplarObserver)
	histogram.ObserveWithExemplar(step.Duration.Seconds(), volume)
}
