package attach

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"github.com/blockdock/blockdock"
	"github.com/blockdock/blockdock/internal/errdefs"
)

const (
	maxLayers    = 8
	maxSpecBytes = 64 << 10
)

// kinds maps each kind of Source to the value from which it is rebuilt.
type kinds map[string]Source

func newKinds(listed []Source) (kinds, error) {
	all := kinds{Path("").Kind(): Path("")}
	for _, source := range listed {
		if isNil(source) {
			return nil, errdefs.Errorf(ErrInvalid, "Config.Kinds contains a nil Source")
		}
		if other, taken := all[source.Kind()]; taken && indirectType(other) != indirectType(source) {
			return nil, errdefs.Errorf(ErrInvalid, "Config.Kinds: %T and %T both have the kind %q", other, source, source.Kind())
		}
		all[source.Kind()] = source
	}
	return all, nil
}

func isNil(source Source) bool { return !reflect.Indirect(reflect.ValueOf(source)).IsValid() }

func indirectType(source Source) reflect.Type {
	return reflect.Indirect(reflect.ValueOf(source)).Type()
}

// encode validates a stack of Sources, and returns the Sources and their records from the bottom up.
func (k kinds) encode(top Source) (sources []Source, layers []layerRecord, err error) {
	for source := top; ; {
		if isNil(source) {
			return nil, nil, errdefs.Errorf(ErrInvalid, "the volume has no Source, or a layer has none below it")
		}
		if listed, known := k[source.Kind()]; !known || indirectType(listed) != indirectType(source) {
			return nil, nil, errdefs.Errorf(ErrInvalid, "add %s{} to Config.Kinds, or the volume could not be detached after a restart", indirectType(source))
		}
		if validator, ok := source.(Validator); ok {
			if err := validator.Validate(); err != nil {
				return nil, nil, errdefs.Errorf(ErrInvalid, "%s source: %w", source.Kind(), err)
			}
		}
		spec, err := json.Marshal(source)
		if err == nil && (len(spec) > maxSpecBytes || len(layers) == maxLayers) {
			err = fmt.Errorf("layer %d has %d bytes of JSON; the limits are %d layers and %d bytes", len(layers)+1, len(spec), maxLayers, maxSpecBytes)
		}
		if err != nil {
			return nil, nil, errdefs.Errorf(ErrInvalid, "the %s source cannot be recorded: %w", source.Kind(), err)
		}
		sources, layers = slices.Insert(sources, 0, source), slices.Insert(layers, 0, layerRecord{Kind: source.Kind(), Spec: spec})
		stacked, ok := source.(Layer)
		if !ok {
			return sources, layers, nil
		}
		source = stacked.Lower()
	}
}

var errUnknownKind = errdefs.NewKind(blockdock.CodeUnavailable, "unknown kind of source")

// decode rebuilds a stack of Sources.
func (k kinds) decode(layers []layerRecord) ([]Source, error) {
	sources := make([]Source, len(layers))
	for i, l := range layers {
		listed, known := k[l.Kind]
		if !known {
			return nil, errdefs.Errorf(errUnknownKind, "the volume was attached by a source of kind %q; add that to Config.Kinds", l.Kind)
		}
		rebuilt := reflect.New(indirectType(listed))
		rebuilt.Elem().Set(reflect.Indirect(reflect.ValueOf(listed)))
		zeroRecordedFields(rebuilt.Elem())
		if err := json.Unmarshal(l.Spec, rebuilt.Interface()); err != nil {
			return nil, errors.Join(fmt.Errorf("cannot decode the recorded %s source into %T", l.Kind, listed), err)
		}
		if reflect.TypeOf(listed).Kind() != reflect.Pointer {
			rebuilt = rebuilt.Elem()
		}
		sources[i], _ = reflect.TypeAssert[Source](rebuilt)
	}
	return sources, nil
}

// zeroRecordedFields zeroes the fields that come from the record, so that the result neither inherits them from the
// value in Config.Kinds nor writes to its slices.
func zeroRecordedFields(source reflect.Value) {
	if source.Kind() != reflect.Struct {
		source.SetZero()
		return
	}
	for field, value := range source.Fields() {
		if field.IsExported() && field.Tag.Get("json") != "-" {
			value.SetZero()
		}
	}
}
