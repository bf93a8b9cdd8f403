<layout type="vertical" split="true">
  <item splitSize="500">
    <layout type="horizontal" split="true">
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavVesselSubtraction">
          <property name="viewlabel" action="default">Subtraction</property>
          <property name="viewgroup" action="default">7190</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavVesselRoadmap">
          <property name="viewlabel" action="default">Roadmap</property>
          <property name="viewgroup" action="default">7190</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
    </layout>
  </item>
  <item splitSize="500">
    <layout type="horizontal" split="true">
      <item splitSize="500">
        <view class="vtkMRMLSliceNode" singletontag="BiometricNavVesselFrame">
          <property name="viewlabel" action="default">Overlay</property>
          <property name="viewgroup" action="default">7190</property>
          <property name="viewcolor" action="default">#9FB4C7</property>
          <property name="orientation" action="default">Axial</property>
        </view>
      </item>
      <item splitSize="500">
        <view class="vtkMRMLPlotViewNode" singletontag="BiometricNavVesselCurve">
          <property name="viewlabel" action="default">Curve</property>
        </view>
      </item>
    </layout>
  </item>
</layout>
