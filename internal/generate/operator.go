package generate

import (
	"cmp"
	"errors"
	"fmt"
	"go/ast"
	"go/types"
	"slices"

	"github.com/operon-dev/operon/internal/declared"
	"github.com/operon-dev/operon/internal/generate/source"
	"github.com/operon-dev/operon/internal/project"
)

const managerPackage = "sigs.k8s.io/controller-runtime/pkg/manager"

// operatorFacts are what the code says of the operator.
type operatorFacts struct {
	// name is the Operator's. It is empty if the program makes a Manager of its own, as kubebuilder's main does.
	name string
	// Of such a Manager: whether it can elect a leader, its lease if that is a constant, and whether it has probes.
	elects, probed bool
	lease          string
	// readsNamespaces is true if the program names the variable that says which namespaces to serve.
	readsNamespaces bool

	controllers []controller
	aggregated  []declared.Kind
}

// A controller is one call of Add or AddForeign.
type controller struct {
	declared.Controller
	admissions []declared.Admission
}

// findOperator reads all of the project's code that is linked into the operator, and those functions of its
// dependencies that the code refers to.
func (g *generator) findOperator() error {
	s := &scan{generator: g, followed: map[*types.Func]bool{}}
	for _, pkg := range g.program.Closure(g.entries...) {
		if pkg.InProject {
			for _, file := range pkg.Check().Files {
				s.read(pkg.Check().Info, file)
			}
		}
	}
	return errors.Join(s.faults...)
}

type scan struct {
	*generator
	followed map[*types.Func]bool
	faults   []error
}

func (s *scan) read(info *types.Info, root ast.Node) {
	called := map[*ast.Ident]bool{}
	ast.Inspect(root, func(node ast.Node) bool {
		var err error
		switch node := node.(type) {
		case *ast.CallExpr:
			name := calleeName(node.Fun)
			called[name] = true
			err = s.readCall(info, name, node)
		case *ast.CompositeLit:
			err = s.readLiteral(info, node)
		case *ast.BasicLit:
			text, _ := constantText(info, node)
			s.operator.readsNamespaces = s.operator.readsNamespaces || text == project.NamespacesVariable
		case *ast.Ident:
			if function, ok := info.Uses[node].(*types.Func); ok {
				if addsController(function) && !called[node] {
					err = fmt.Errorf("operator.%s must be called here, and not passed on, for its controller's permissions to be found", node.Name)
				}
				s.follow(function.Origin())
			}
		}
		if err != nil {
			s.faults = append(s.faults, s.program.Errorf(node.Pos(), "%w", err))
		}
		return true
	})
}

// follow reads a function of a dependency, which may add controllers of its own.
func (s *scan) follow(function *types.Func) {
	if function.Pkg() == nil || s.followed[function] {
		return
	}
	s.followed[function] = true
	var checked *source.Checked
	if pkg := s.program.Package(function.Pkg().Path()); pkg != nil && !pkg.InProject {
		checked = pkg.Check()
	}
	if checked == nil {
		return
	}
	for _, file := range checked.Files {
		for _, declaration := range file.Decls {
			if declaration, ok := declaration.(*ast.FuncDecl); ok && declaration.Name.Pos() == function.Pos() {
				s.read(checked.Info, declaration)
			}
		}
	}
}

// calleeName returns the name of what is called, or nil if it has none.
func calleeName(callee ast.Expr) *ast.Ident {
	switch callee := ast.Unparen(callee).(type) {
	case *ast.Ident:
		return callee
	case *ast.SelectorExpr:
		return callee.Sel
	case *ast.IndexExpr:
		return calleeName(callee.X)
	}
	return nil
}

func addsController(function *types.Func) bool {
	return function.FullName() == sdkPackage+".Add" || function.FullName() == sdkPackage+".AddForeign"
}

func (s *scan) readCall(info *types.Info, name *ast.Ident, call *ast.CallExpr) error {
	function, ok := info.Uses[name].(*types.Func)
	if !ok {
		return nil
	}
	aggregates := function.FullName() == declared.AggregatedPackage+"."+declared.AggregatedFunction
	if !aggregates && !addsController(function) {
		return nil
	}
	kindType := info.Instances[name].TypeArgs.At(0)
	kind, err := s.types.kindOf(kindType)
	if err != nil {
		return err
	}
	if aggregates {
		if !slices.Contains(s.operator.aggregated, kind) {
			s.operator.aggregated = append(s.operator.aggregated, kind)
		}
		if len(call.Args) < 2 {
			return nil
		}
		return checkMethods(info.TypeOf(call.Args[1]), aggregatedMethods(kindType)...)
	}
	c, position := controller{Controller: declared.Controller{Kind: kind, Foreign: name.Name == "AddForeign"}}, 1
	if c.Foreign {
		position = 2
	}
	if position >= len(call.Args) {
		return fmt.Errorf("write out the arguments of operator.%s, for its controller's permissions to be found", name.Name)
	}
	goType := info.TypeOf(call.Args[position])
	err = cmp.Or(s.addController(c, goType), checkMethods(goType, controllerMethods(kindType)...), s.checkInScheme(kindType))
	if err != nil || c.Foreign {
		return err
	}
	return s.checkStatus(kindType)
}

// addController mirrors what the SDK finds by reflection.
func (s *scan) addController(c controller, goType types.Type) error {
	if pointer, ok := goType.Underlying().(*types.Pointer); ok {
		goType = pointer.Elem()
	}
	if types.IsInterface(goType) {
		return fmt.Errorf("the controller of %s is passed as an interface; pass a value of its own type, which is what tells its permissions", c.Kind.Kind)
	}
	c.HasFinalize, c.HasDynamic = hasMethod(goType, "Finalize"), holds(goType, declared.Dynamic)
	for _, admission := range []declared.Admission{declared.Default, declared.Validate} {
		if hasMethod(goType, string(admission)) {
			c.admissions = append(c.admissions, admission)
		}
	}
	var err error
	if c.Uses, err = s.usesOf(goType); err != nil {
		return err
	}
	s.operator.controllers = append(s.operator.controllers, c)
	return nil
}

func (s *scan) usesOf(goType types.Type) (uses []declared.Use, err error) {
	fields, ok := goType.Underlying().(*types.Struct)
	if !ok {
		return nil, nil
	}
	for i := range fields.NumFields() {
		found, err := s.usesOfField(fields.Field(i).Type(), fields.Tag(i))
		if err != nil {
			return nil, fmt.Errorf("field %s: %w", fields.Field(i).Name(), err)
		}
		uses = append(uses, found...)
	}
	return uses, nil
}

func (s *scan) usesOfField(goType types.Type, structTag string) ([]declared.Use, error) {
	role, isHandle := roleOf(goType)
	if !isHandle {
		if element := elementType(goType); element != nil && holds(element, declared.Owned, declared.Watched, declared.Dynamic) {
			return nil, errors.New("an Owned or Watched behind a pointer, or in a slice, array or map, declares nothing; make the field a plain value")
		}
		return s.usesOf(goType)
	}
	kindType := types.Unalias(goType).(*types.Named).TypeArgs().At(0)
	kind, err := s.types.kindOf(kindType)
	if err != nil {
		return nil, err
	}
	tag, err := declared.ParseTag(structTag)
	return []declared.Use{{Kind: kind, Role: role, Tag: tag}}, cmp.Or(err, s.checkInScheme(kindType))
}

func roleOf(goType types.Type) (role declared.Role, isHandle bool) {
	for _, role := range []declared.Role{declared.Owned, declared.Watched} {
		if isNamed(goType, sdkPackage, string(role)) {
			return role, true
		}
	}
	return "", false
}

// elementType returns what a pointer, slice, array, map or channel holds, or nil.
func elementType(goType types.Type) types.Type {
	if container, ok := goType.Underlying().(interface{ Elem() types.Type }); ok {
		return container.Elem()
	}
	return nil
}

// holds reports whether a type is the SDK's for one of the roles, or a struct with one in it by value.
func holds(goType types.Type, roles ...declared.Role) bool {
	fields, isStruct := goType.Underlying().(*types.Struct)
	return slices.ContainsFunc(roles, func(role declared.Role) bool { return isNamed(goType, sdkPackage, string(role)) }) ||
		isStruct && slices.ContainsFunc(slices.Collect(fields.Fields()), func(field *types.Var) bool { return holds(field.Type(), roles...) })
}

func (s *scan) readLiteral(info *types.Info, literal *ast.CompositeLit) error {
	o := &s.operator
	switch goType := info.TypeOf(literal); {
	case isNamed(goType, managerPackage, "Options"):
		if lease := fieldValue(literal, "LeaderElectionID"); lease != nil {
			o.elects = true
			o.lease, _ = constantText(info, lease)
		}
		o.probed = o.probed || fieldValue(literal, "HealthProbeBindAddress") != nil
	case isNamed(goType, sdkPackage, "Operator") && len(literal.Elts) > 0:
		name, constant := constantText(info, fieldValue(literal, "Name"))
		if !constant || name == "" {
			return errors.New("the Operator's Name must be a constant, since its permissions name it")
		}
		if o.name != "" && o.name != name {
			return fmt.Errorf("this is a second Operator, after %q, and a project has one", o.name)
		}
		o.name = name
	}
	return nil
}
